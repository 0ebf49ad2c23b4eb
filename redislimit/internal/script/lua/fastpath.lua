-- The fast path: a take under a rule that is one bucket, the commonest call by far. Redis builds every
-- function and table of a script anew for each call, which doubles its cost, so this repeats
-- kinds/bucket.lua's advance, wait and add without any of that. For a changed rule, or a clock that
-- stepped back, it returns nothing, and the general path goes on.
local function fastTake(costWhole, costPart, roomWhole, roomPart, parts)
  local value = call('GET', key) or migrate() and call('GET', key) or ''
  local stored, generation, seen, whole, part = rule, newGeneration, now, 0, 0
  if #value == 59 then
    stored, generation, seen, whole, part = unpack('<c31I4ddd', value)
  elseif value ~= '' then
    return
  end
  if stored ~= rule or seen > now then return end

  whole = whole - (now - seen)
  if whole < 0 then whole, part = 0, 0 end
  local wait = whole - roomWhole + (part > roomPart and 1 or 0)
  if wait > 0 then return pack('<BI4dddddd', 0, generation, now, 0, whole, part, wait, 0) end
  whole, part = whole + costWhole, part + costPart
  if part >= parts then whole, part = whole + 1, part - parts end
  value = pack('<c31I4ddd', rule, generation, now, whole, part)
  call('SET', key, value, 'PX', format('%d', floor((whole + (part > 0 and 1000 or 999)) / 1000) + spareTTL))
  return value
end

