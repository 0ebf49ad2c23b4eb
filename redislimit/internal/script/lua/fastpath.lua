-- The fast path: a take under a rule that is one bucket, the commonest call by far. Redis builds every
-- function and table of a script anew for each call, which doubles its cost, so this repeats
-- kinds/bucket.lua's advance, wait and add ahead of all of that. A changed rule, or a clock that
-- stepped back, goes on to the general path.
if verb == FAST_TAKE then
  local stored, _, seen, whole, part = rule, STAMP, now, 0, 0
  if #value == 59 then
    stored, _, seen, whole, part = struct.unpack('<c31I4ddd', value)
  elseif value ~= '' then
    stored = nil
  end
  if stored == rule and seen <= now then
    whole = whole - (now - seen)
    if whole < 0 then whole, part = 0, 0 end
    local wait = whole - roomWhole + (part > roomPart and 1 or 0)
    if wait > 0 then
      return struct.pack('<Bddddd', 0, now, 0, whole, part, wait)
    end
    whole, part = whole + costWhole, part + costPart
    if part >= parts then whole, part = whole + 1, part - parts end
    local ttl = (whole + (part > 0 and 1000 or 999)) / 1000 + spareTTL -- %d drops the fraction
    value = struct.pack('<c31I4ddd', rule, STAMP, now, whole, part)
    redis.call('SET', key, value, 'PX', string.format('%d', ttl))
    return value
  end
end
