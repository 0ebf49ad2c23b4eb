-- The fast paths: a take under a rule of one member, the commonest call by far. Building the general path, and
-- going through its tables, doubles a request's cost, so these repeat the advance, wait and add of kinds/ for the
-- plain case. Each returns nothing, and has written nothing, if the case is another: the general path goes on.

local function fastBucket(costWhole, costPart, roomWhole, roomPart, parts)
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

-- It serves a take that fits a FixedWindow or a WeightedWindow.
local function fastWindow(kind, per, limit, n)
  local value = call('GET', key) or migrate() and call('GET', key) or ''
  local stored, generation, seen, current, previous = rule, newGeneration, now, 0, 0
  if #value == 59 then
    stored, generation, seen, current, previous = unpack('<c31I4ddd', value)
  elseif value ~= '' then
    return
  end
  local left, weighted = per - now % per, kind == WEIGHTED_WINDOW
  local began = now + left - per
  if seen < began then current, previous = 0, (weighted and seen >= began - per) and current or 0 end
  current = current + n
  local used = current + ceil(previous * left / per)
  if stored ~= rule or seen > now or used > limit or weighted and (current + previous) * per >= HUGE then return end

  local untilIdle, moreAfter = weighted and left + per or left, left
  if used > current then
    moreAfter = left - floor((used - 1 - current) * per / previous)
  elseif weighted then
    moreAfter = untilIdle - floor((used - 1) * per / current)
  end
  call('SET', key, pack('<c31I4ddd', rule, generation, now, current, previous), 'PX', format('%d', ceil(untilIdle / 1000) + spareTTL))
  return pack('<BI4dddddd', 1, generation, now, 0, used, untilIdle, 0, moreAfter)
end

local function fastEntry(value, i)
  local at = 63 + i * ENTRY
  if at + ENTRY <= #value then return unpack('<dd', value, at + 1) end
  return unpack('<dd', call('GETRANGE', key, format('%d', at), format('%d', at + ENTRY - 1)))
end

-- It serves a take that fits a SlidingWindow or a SlidingLog, if few entries have expired and none has to move.
local function fastQueue(kind, slots, per, limit, n)
  local value = call('GETRANGE', key, '0', '446') -- enough for SHORT entries
  local stored, generation, seen, base, first, last, space = rule, newGeneration, now, 0, 0, 0, 0
  if #value >= 63 then
    stored, generation, seen, base, first, last, space = unpack('<c31I4ddI4I4I4', value)
  elseif value ~= '' or migrate() then
    return
  end
  if stored ~= rule or seen > now or per * slots >= HUGE then return end

  local expires = now + per + (kind == SLIDING_WINDOW and ceil((per - now % per * slots % per) / slots) or 0)
  local oldest, newest, total = expires, 0, base
  for i = first, last - 1 do
    newest, total = fastEntry(value, i)
    if newest % 1 ~= 0 or i > first + 3 then return end
    if newest > now then
      oldest, first = newest, i
      if i < last - 1 then newest, total = fastEntry(value, last - 1) end
      break
    end
    base = total
    if i == last - 1 then first = last end
  end
  local used = (total - base) % HUGE + n
  if used > limit or newest % 1 ~= 0 then return end

  if newest == expires then last = last - 1 end
  local count, ttl = last + 1 - first, format('%d', ceil((expires - now) / 1000) + spareTTL)
  if count <= SHORT and (count == 1 or 63 + last * ENTRY <= #value) then
    local kept = sub(value, 64 + first * ENTRY, 63 + last * ENTRY)
    call('SET', key, pack('<c31I4ddI4I4I4', rule, generation, now, base, 0, count, count) .. kept .. pack('<dd', expires, (total + n) % HUGE), 'PX', ttl)
  elseif count > SHORT and last < space and (count <= MANY or first < count) then
    call('SETRANGE', key, format('%d', 63 + last * ENTRY), pack('<dd', expires, (total + n) % HUGE))
    call('SETRANGE', key, '35', pack('<ddI4I4', now, base, first, last + 1))
    call('PEXPIRE', key, ttl)
  else
    return
  end
  return pack('<BI4dddddd', 1, generation, now, 0, used, expires - now, 0, oldest - now)
end

local function fastTake(first, second, third, fourth, fifth)
  if operandsEnd - operandsAt > 40 then return fastBucket(first, second, third, fourth, fifth) end
  local kind, scale, slots, per, limit = unpack('<BHHdd', rule, 3)
  if scale ~= 1 then return end
  if kind == FIXED_WINDOW or kind == WEIGHTED_WINDOW then return fastWindow(kind, per, limit, first) end
  if kind == SLIDING_WINDOW or kind == SLIDING_LOG then return fastQueue(kind, slots, per, limit, first) end
end

