-- Reading and writing the stored value. docs/redis-format.md gives its layout.
local FORMAT = 1

-- Up to this many entries, a value is written whole. Beyond, its queues are given spare space and
-- written in place, so that a charge costs the same however long they are.
local SHORT = 48

local algorithms = {}

-- readRule returns the members that `bytes` begins with, each as new, and the position after them.
local function readRule(bytes, time)
  local members, position = {}, 3
  for i = 1, string.byte(bytes, 2) do
    local kind, scale, slots, per, limit, capacity
    kind, scale, slots, per, limit, capacity, position = struct.unpack('<BHHddd', bytes, position)
    local build = kind <= LEAKY and bucket or kind <= WEIGHTED and window or queue
    algorithms[build] = algorithms[build] or build()
    local m = {
      kind = kind, scale = scale, slots = slots, per = per, limit = limit, capacity = capacity,
      does = algorithms[build], at = time, x = 0, y = 0,
    }
    if kind >= SLIDING then m.first, m.last, m.kept, m.space, m.area, m.tail = 0, 0, 0, 0, 0, '' end
    members[i] = m
  end
  return members, position
end

-- readValue returns the stored members, the stamp of their writer, and the time that they speak of.
local function readValue()
  local members, position = readRule(value, 0)
  local writer, seen
  writer, seen, position = struct.unpack('<I4d', value, position)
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
  return members, writer, seen
end

-- lifetime returns the milliseconds for which the members' state must be kept, as text, or nil.
local function lifetime(members, lag)
  local longest = 0
  for i = 1, #members do longest = max(longest, members[i].does.drained(members[i])) end
  return longest > 0 and string.format('%d', ceil((longest + lag) / 1000) + spareTTL) or nil
end

local function head(members)
  local bytes = rule .. struct.pack('<I4d', stamp, now)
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
    redis.call('SETRANGE', key, '0', head(members))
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
  redis.call('SET', key, head(members) .. areas, 'PX', ttl)
end
