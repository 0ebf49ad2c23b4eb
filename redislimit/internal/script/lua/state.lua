-- Reading and writing the stored value. docs/redis-format.md gives its layout.
local FORMAT = 1

-- The stored value, or the start of a long one, which holds all but entries; and its generation.
local value, generation

local function fetch()
  value = call('GETRANGE', key, '0', '831')
  return value ~= ''
end

local function overwrite(offset, bytes) call('SETRANGE', key, format('%d', offset), bytes) end

-- storedEntries returns the bytes of a queue's stored entries, from `from` up to `to`.
local function storedEntries(m, from, to)
  if to <= from then return '' end
  from, to = m.area + from * ENTRY, m.area + to * ENTRY
  if to <= #value then return sub(value, from + 1, to) end
  return call('GETRANGE', key, format('%d', from), format('%d', to - 1))
end

-- entries is storedEntries, with those that have yet to be written.
local function entries(m, from, to)
  local kept = m.kept
  if to <= kept then return storedEntries(m, from, to) end
  if from <= kept and to == m.last then return storedEntries(m, from, kept) .. m.tail end
  return storedEntries(m, from, kept) .. sub(m.tail, max(from - kept, 0) * ENTRY + 1, (to - kept) * ENTRY)
end

local built = {} -- what each function of `algorithms` has returned in this script call

-- restart makes the members idle at `time`.
local function restart(members, time)
  for i = 1, #members do
    local m = members[i]
    m.at, m.x, m.y = time, 0, 0
    if m.does.isQueue then m.first, m.last, m.kept, m.tail, m.area, m.patched = 0, 0, 0, '', false, false end
  end
  return members
end

-- readRule returns the members that `bytes` begins with, each idle.
local function readRule(bytes, time)
  local members, position = {}, 3
  for i = 1, string.byte(bytes, 2) do
    local kind, scale, slots, per, limit, capacity
    kind, scale, slots, per, limit, capacity, position = unpack('<BHHddd', bytes, position)
    local build = algorithms[kind] or error('the key holds a rule of kind ' .. kind .. ', which this version does not implement')
    built[build] = built[build] or build()
    members[i] = { kind = kind, scale = scale, slots = slots, per = per, limit = limit, capacity = capacity, does = built[build] }
  end
  return restart(members, time)
end

-- The requests of one script call take turns with a rule's members, since making tables is most of their cost.
local shared = {}

local function sharedMembers(bytes, time)
  shared[bytes] = shared[bytes] and restart(shared[bytes], time) or readRule(bytes, time)
  return shared[bytes]
end

-- readValue returns the stored members, their rule, and the time of their last write.
local function readValue()
  local stored = sub(value, 1, #rule)
  if stored ~= rule then
    if string.byte(value) ~= FORMAT then error('the key holds no Sluice state of format ' .. FORMAT) end
    stored = sub(value, 1, 2 + MEMBER * string.byte(value, 2))
  end
  local members, seen, position = shared[stored] or sharedMembers(stored, 0), nil, nil
  generation, seen, position = unpack('<I4d', value, #stored + 1)
  for i = 1, #members do
    local m = members[i]
    m.at = seen
    if m.tail then
      m.x, m.first, m.last, m.space, position = unpack('<dI4I4I4', value, position)
      m.kept, m.tail, m.patched = m.last, '', false
    else
      m.x, m.y, position = unpack('<dd', value, position)
    end
  end
  local area = position - 1
  for i = 1, #members do
    local m = members[i]
    if m.tail then m.area, area = area, area + m.space * ENTRY end
  end
  return members, stored, seen
end

-- lifetime returns the milliseconds for which the members' state must be kept, as text, or nil. It needs
-- m.untilIdle of each.
local function lifetime(members, lag)
  local longest = 0
  for i = 1, #members do
    if members[i].untilIdle > longest then longest = members[i].untilIdle end
  end
  return longest > 0 and format('%d', ceil((longest + lag) / 1000) + spareTTL) or nil
end

local function header(members, ruleBytes)
  local bytes = pack('<c0I4d', ruleBytes, generation, now)
  for i = 1, #members do
    local m = members[i]
    bytes = bytes .. (m.tail and pack('<dI4I4I4', m.x, m.first, m.last, m.space) or pack('<dd', m.x, m.y))
  end
  return bytes
end

-- compact moves a long queue over its expired entries, to the start of its area, a part at each write.
-- The live entries stay where they are until all are copied. Entry 0 holds the progress, with the time of
-- the write that made it, negated: after a write by another version, or one that changed the oldest entries,
-- the copy begins again.
local function compact(m, seen)
  if m.first < 1.25 * (m.last - m.first) then return end
  local written, distance, copied = unpack('<dI4I4', storedEntries(m, 0, 1))
  if written ~= -seen or m.patched or m.last - distance > m.first then distance, copied = m.first - 1, 0 end
  local from = max(min(copied, m.kept), m.first)
  copied = min(from + MANY, m.last)
  overwrite(m.area + (from - distance) * ENTRY, entries(m, from, copied))
  written = -now
  if copied == m.last then written, m.first, m.last = 0, m.first - distance, m.last - distance end
  overwrite(m.area, pack('<dI4I4', written, distance, copied))
end

-- write stores the members under their rule. `seen` is the time of the last write.
local function write(members, ruleBytes, seen, lag)
  local ttl = lifetime(members, lag)
  if not ttl then return call('DEL', key) end

  local count, area, final = 0, #ruleBytes + 12, nil
  for i = 1, #members do
    local m = members[i]
    area = area + (m.tail and 20 or 16)
    if m.tail then count, final = count + m.last - m.first, m end
  end

  -- The value's last queue can grow where it is, so a long one is never copied whole.
  local grows = final and final.area and final.last - final.first > MANY
  if grows then final.space = max(final.space, final.last) end
  local inPlace = count > SHORT
  for i = 1, #members do
    local m = members[i]
    if inPlace and m.tail then
      inPlace = m.area == area and m.last <= m.space
      area = inPlace and area + m.space * ENTRY
    end
  end

  if inPlace then
    -- A script does not roll back, but Redis refuses its writes (OOM, READONLY) at the first or not
    -- at all. The key has a TTL already.
    for i = 1, #members do
      local m = members[i]
      if m.tail and m.tail ~= '' then overwrite(m.area + m.kept * ENTRY, m.tail) end
    end
    if grows then compact(final, seen) end
    call('SETRANGE', key, '0', header(members, ruleBytes))
    return call('PEXPIRE', key, ttl)
  end

  local areas, spare = '', count > SHORT and ceil(count / 2) or 0
  for i = 1, final and #members or 0 do
    local m = members[i]
    if m.tail then
      areas = areas .. entries(m, m.first, m.last) .. (spare > 0 and string.rep('\0', spare * ENTRY) or '')
      m.first, m.last = 0, m.last - m.first
      m.space = m.last + spare
    end
  end
  call('SET', key, header(members, ruleBytes) .. areas, 'PX', ttl)
end

