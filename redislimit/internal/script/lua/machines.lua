-- countMachines counts the caller once in each period, and answers with the count of this period or of the
-- last, whichever is larger. So the value has one size however many machines there are. A period is named by
-- the time at which it began, and the caller sends the name of the last that counted it.
local function countMachines(counted)
  local PERIOD = 2500000
  local began, count, previousBegan, previous = unpack('<dddd', call('GET', key) or pack('<dddd', now, 0, now, 0))
  if now - began >= PERIOD or now < began then began, count, previousBegan, previous = now, 0, began, count end
  if counted ~= began then
    count = count + 1
    -- A new machine joins the last period too, or it would go unseen until all the others had called again.
    if counted ~= previousBegan and previous > 0 then previous = previous + 1 end
    call('SET', key, pack('<dddd', began, count, previousBegan, previous), 'PX', format('%d', 2 * PERIOD / 1000))
  end
  return pack('<Bdd', 1, began, max(count, previous))
end

