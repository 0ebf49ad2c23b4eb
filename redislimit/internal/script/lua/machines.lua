-- countMachines counts the caller once in each period, and answers with the count of this period or of the
-- last, whichever is larger. So the value has one size however many machines there are. A period is named by
-- the time at which it began.
--
-- The request's second key is the caller's own, and holds the name of the last period that counted it. That
-- makes the call idempotent when a reply is lost. While their slot moves the second key is left out, so the
-- caller also sends the last name that it heard.
local function countMachines(counted)
  local PERIOD = 2500000
  local ownKey = oldKey ~= key and oldKey
  local stored = ownKey and call('GET', ownKey)
  if stored then counted = unpack('<d', stored) end
  local began, count, previousBegan, previous = unpack('<dddd', call('GET', key) or pack('<dddd', now, 0, now, 0))
  if now - began >= PERIOD or now < began then began, count, previousBegan, previous = now, 0, began, count end
  if counted ~= began then
    count = count + 1
    -- A new machine joins the last period too, or it would go unseen until all the others had called again.
    if counted ~= previousBegan and previous > 0 then previous = previous + 1 end
    call('SET', key, pack('<dddd', began, count, previousBegan, previous), 'PX', format('%d', 2 * PERIOD / 1000))
    -- The next period begins within three periods' time, or the count expires, and it is reported for one more.
    if ownKey then call('SET', ownKey, pack('<d', began), 'PX', format('%d', 4 * PERIOD / 1000)) end
  end
  return pack('<Bdd', 1, began, max(count, previous))
end

