-- The general path: read the members, decide, write them back, and reply.
local members, lag, changed = nil, 0, false
if value == '' then
  members = readRule(rule, now)
else
  if string.byte(value) ~= FORMAT then
    return redis.error_reply('ERR the key holds no Sluice state of format ' .. FORMAT)
  end
  local seen
  members, seen = readValue()
  -- Time stands still for a key until a clock that stepped back has caught up.
  if seen > now then lag, now = seen - now, seen end
  changed = string.sub(value, 1, #rule) ~= rule
  if changed then members = convert(members, max(seen, now - ruleAge)) end
end

local longest, operandsAt = 0, 10
for i = 1, #members do
  local m = members[i]
  m.does.advance(m, now)
  if m.does.isBucket then
    local _
    m.costWhole, m.costPart, m.roomWhole, m.roomPart, _, operandsAt = struct.unpack('<ddddd', request, operandsAt)
  end
  m.wait = (verb <= CHARGE and n > 0 and (m.does.isBucket or n <= m.capacity)) and m.does.wait(m, n) or 0
  longest = max(longest, m.wait)
end

-- granted is 0 for a refusal, else one more than the times that a lease doubled the request.
local granted = (verb >= CHARGE or longest <= patience) and 1 or 0
local writes = granted == 1 and verb ~= PEEK

-- Once the rule has changed, one charge can no longer be told from the others, so an undo does nothing.
if changed and verb >= UNDO then writes = false end

if writes then
  for i = 1, #members do
    local m = members[i]
    if verb == REFUND then
      m.does.refund(m, n)
    elseif verb >= UNDO then
      m.does.undo(m, n, chargedAt)
    else
      m.does.add(m, n)
    end
  end

  -- A lease doubles the charge for as long as it leaves at least as much as it took.
  local m = members[1]
  while granted <= doublings do
    local parts = m.limit * m.scale
    local cost = m.costWhole + m.costPart / parts
    if 3 * cost > m.capacity * m.per / parts - m.x - m.y / parts then break end
    m.does.add(m)
    m.costWhole, m.costPart = 2 * m.costWhole + floor(2 * m.costPart / parts), 2 * m.costPart % parts
    granted = granted + 1
  end
end

local reply = struct.pack('<Bdd', granted, now, lag)
for i = 1, #members do
  local m = members[i]
  local first, second = m.does.report(m)
  reply = reply .. struct.pack('<ddd', first, second, m.wait)
end

if writes then
  write(members, value ~= '' and not changed, lag)
elseif changed and verb ~= PEEK then
  -- A refusal leaves the other rule's state alone: were it cut to this rule's capacity, machines
  -- still on the other rule would be granted the difference, again and again. Its TTL is
  -- only extended, to as long as this rule needs it.
  local ttl = lifetime(members, lag)
  if ttl and redis.call('PTTL', key) < tonumber(ttl) then redis.call('PEXPIRE', key, ttl) end
end
return reply
