-- The general path: read the members, decide, write them back, and reply.

-- A key's time stands still through a step back of the server's clock of up to this long.
local SMALL_STEP = 1000000

-- standsStill reports whether a key waits for a clock that stepped back. It does after a small step, and after
-- one into the end of the window before, since going on from there would grant the key's window twice.
local function standsStill(members, seen)
  local step = seen - now
  for _, m in ipairs(members) do
    if m.does.isAligned and step * m.scale < m.per / 2 and step * m.scale >= slotLeft(m, now) then return true end
  end
  return step <= SMALL_STEP
end

-- read returns the key's members under the request's rule, the time of the last write, and whether the
-- stored rule is another.
local function read(ruleAge, defaultSlots)
  if not (fetch() or migrate() and fetch()) then
    generation = newGeneration
    return sharedMembers(rule, now), now, false
  end
  local members, stored, seen = readValue()
  if seen > now and not standsStill(members, seen) then
    -- The key goes on from the new time, as if none had passed since its last write.
    local moved = readRule(stored, now)
    for i, m in ipairs(moved) do
      members[i].does.advance(members[i], seen)
      m.does.inherit(m, members[i], seen - now)
      m.untilIdle = m.does.untilIdle(m)
    end
    generation = newGeneration
    write(moved, stored, seen, 0)
    return read(ruleAge, defaultSlots)
  end

  if stored ~= rule and defaultSlots > 0 then keepStoredSlots(members, defaultSlots) end
  if stored == rule then return members, seen, false end
  generation = newGeneration
  return convert(members, max(seen, now - ruleAge)), seen, true
end

-- lease doubles a bucket's charge for as long as that leaves at least as much as it took. It returns one more
-- than the number of doublings.
local function lease(m, most)
  local parts = m.limit * m.scale
  for granted = 1, most do
    if 3 * (m.costWhole + m.costPart / parts) > m.capacity * m.per / parts - m.x - m.y / parts then return granted end
    m.does.add(m)
    m.costWhole, m.costPart = 2 * m.costWhole + floor(2 * m.costPart / parts), 2 * m.costPart % parts
  end
  return most + 1
end

local function decide()
  local n, patience, chargedAt, ruleAge, chargedIn, defaultSlots, doublings, only = unpack('<ddddI4HBB', requests, operandsEnd - 40)
  local members, seen, changed = read(ruleAge, defaultSlots)
  local lag = seen > now and seen - now or 0
  now = now + lag

  local longest, overflows, position = 0, false, operandsAt
  for i = 1, #members do
    local m = members[i]
    local does, _ = m.does, nil
    does.advance(m, now)
    if does.isBucket then m.costWhole, m.costPart, m.roomWhole, m.roomPart, _, position = unpack('<ddddd', requests, position) end
    m.wait = (verb <= CHARGE and n > 0 and (does.isBucket or n <= m.capacity)) and does.wait(m, n) or 0
    if m.wait > longest then longest = m.wait end
    overflows = overflows or not does.isBucket and (m.wait > 0 or n > m.capacity)
  end

  -- granted is 0 for a refusal, else one more than the times that a lease doubled the request.
  local granted = (verb >= CHARGE or longest <= patience) and 1 or 0

  -- In another generation one charge can no longer be told from the others, so an undo does nothing.
  local writes = granted == 1 and verb ~= PEEK and (verb ~= UNDO and verb ~= UNBOOK or chargedIn == generation)
  if verb == CHARGE and overflows then generation = newGeneration end

  for i = 1, writes and #members or 0 do
    local m = members[i]
    if verb <= CHARGE then
      m.does.add(m, n)
    elseif verb == REFUND then
      m.does.refund(m, n)
    elseif verb == LATE_REFUND then
      m.does.lateRefund(m, n, min(chargedAt, now))
    elseif verb ~= LATE_CHARGE then
      m.does.undo(m, n, chargedAt)
    elseif i == only + 1 and not m.does.lateCharge(m, n, min(chargedAt, now)) then
      granted = 0
    end
  end
  if writes and doublings > 0 then granted = lease(members[1], doublings) end

  local reply = pack('<BI4dd', granted, generation, now, lag)
  for i = 1, #members do
    local m = members[i]
    m.untilIdle = m.does.untilIdle(m)
    local first, second, moreAfter = m.does.report(m)
    reply = reply .. pack('<dddd', first, second, m.wait, moreAfter)
  end

  if writes then
    write(members, rule, seen, lag)
  elseif changed and verb ~= PEEK then
    -- A refusal leaves the other rule's state alone: were it cut to this rule's capacity, machines
    -- still on the other rule would be granted the difference, again and again. Its TTL is
    -- only extended, to as long as this rule needs it.
    local ttl = lifetime(members, lag)
    if ttl and call('PTTL', key) < tonumber(ttl) then call('PEXPIRE', key, ttl) end
  end
  return reply
end
