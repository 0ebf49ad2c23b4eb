-- Reading and writing the stored value. docs/redis-format.md gives its layout.
local FORMAT = 1
local ENTRY = 16 -- bytes in an entry of a queue

-- Up to this many entries, a value is written whole. Beyond, its queues are given spare space and
-- written in place, so that a charge costs the same however long they are.
local SHORT = 48

-- storedBytes returns `count` bytes of the stored value, from the offset `from`.
local function storedBytes(from, count)
  if count <= 0 then return '' end
  if from + count <= #value then return string.sub(value, from + 1, from + count) end
  return redis.call('GETRANGE', key, string.format('%d', from), string.format('%d', from + count - 1))
end

local built = {} -- what each function of `algorithms` has returned in this call

-- readRule returns the members that `bytes` begins with, each idle, and the position after them.
local function readRule(bytes, time)
  local members, position = {}, 3
  for i = 1, string.byte(bytes, 2) do
    local kind, scale, slots, per, limit, capacity
    kind, scale, slots, per, limit, capacity, position = struct.unpack('<BHHddd', bytes, position)
    local build = algorithms[kind] or error('the key holds a rule of kind ' .. kind .. ', which this version does not implement')
    built[build] = built[build] or build()
    local m = {
      kind = kind, scale = scale, slots = slots, per = per, limit = limit, capacity = capacity,
      does = built[build], at = time, x = 0, y = 0,
    }
    if m.does.isQueue then m.first, m.last, m.kept, m.space, m.area, m.tail = 0, 0, 0, 0, 0, '' end
    members[i] = m
  end
  return members, position
end

-- readValue returns the stored members, and the time of their last write.
local function readValue()
  local members, position = readRule(value, 0)
  local _, seen
  _, seen, position = struct.unpack('<I4d', value, position)
  for i = 1, #members do
    local m = members[i]
    m.at = seen
    if m.tail then
      m.x, m.first, m.last, m.space, position = struct.unpack('<dI4I4I4', value, position)
      m.kept = m.last
    else
      m.x, m.y, position = struct.unpack('<dd', value, position)
    end
  end
  local area = position - 1
  for i = 1, #members do
    local m = members[i]
    if m.tail then m.area, area = area, area + m.space * ENTRY end
  end
  return members, seen
end

-- lifetime returns the milliseconds for which the members' state must be kept, as text, or nil.
local function lifetime(members, lag)
  local longest = 0
  for i = 1, #members do longest = max(longest, members[i].does.untilIdle(members[i])) end
  return longest > 0 and string.format('%d', ceil((longest + lag) / 1000) + spareTTL) or nil
end

local function header(members)
  local bytes = rule .. struct.pack('<I4d', STAMP, now)
  for i = 1, #members do
    local m = members[i]
    bytes = bytes .. (m.tail and struct.pack('<dI4I4I4', m.x, m.first, m.last, m.space) or struct.pack('<dd', m.x, m.y))
  end
  return bytes
end

-- write stores the members. `laidOut` says that the stored value has the layout of their rule.
local function write(members, laidOut, lag)
  local ttl = lifetime(members, lag)
  if not ttl then return redis.call('DEL', key) end

  local entries, fits = 0, laidOut
  for i = 1, #members do
    local m = members[i]
    if m.tail then entries, fits = entries + m.last - m.first, fits and m.last <= m.space end
  end

  if fits and entries > SHORT then
    -- A script does not roll back, but Redis refuses its writes (OOM, READONLY) at the first or not
    -- at all. The key has a TTL already.
    for i = 1, #members do
      local m = members[i]
      if m.tail and m.tail ~= '' then
        redis.call('SETRANGE', key, string.format('%d', m.area + m.kept * ENTRY), m.tail)
      end
    end
    redis.call('SETRANGE', key, '0', header(members))
    return redis.call('PEXPIRE', key, ttl)
  end

  local areas, spare = '', entries > SHORT and ceil(entries / 2) or 0
  for i = 1, #members do
    local m = members[i]
    if m.tail then
      areas = areas .. storedBytes(m.area + m.first * ENTRY, (m.kept - m.first) * ENTRY)
        .. string.sub(m.tail, max(m.first - m.kept, 0) * ENTRY + 1) .. string.rep('\0', spare * ENTRY)
      m.first, m.last = 0, m.last - m.first
      m.space = m.last + spare
    end
  end
  redis.call('SET', key, header(members) .. areas, 'PX', ttl)
end
