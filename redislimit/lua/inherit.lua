-- catchUp brings the stored members to the request's rule, through each rule that the client has had
-- since they were written, and reports whether there was any. The client knows its own writes by
-- their stamp, which counts its changes of rule, and others' by their time.
local function catchUp(members, writer, seen)
  -- inherit returns the members of the rule in `bytes`, which takes over from `olds` at `time`.
  local function inherit(olds, bytes, time)
    local function likeness(old, m)
      if old.kind ~= m.kind then return 0 end
      if old.per ~= m.per or old.scale ~= m.scale or old.slots ~= m.slots then return 1 end
      return (old.limit == m.limit and old.capacity == m.capacity) and 3 or 2
    end

    for _, old in ipairs(olds) do old.does.advance(old, time) end
    local members = readRule(bytes, time)
    for _, m in ipairs(members) do
      local heir, best, used, fraction = nil, -1, 0, 0
      for _, old in ipairs(olds) do
        local like, oldUsed, oldFraction = likeness(old, m), old.does.used(old)
        -- However far it was overcharged, a SlidingWindow passes on only its newest Limit units.
        if old.kind == SLIDING then oldUsed = min(oldUsed, old.limit) end
        if like > best or like == best
            and (oldUsed > used or oldUsed == used and oldFraction / old.per > fraction / heir.per) then
          heir, best, used, fraction = old, like, oldUsed, oldFraction
        end
      end

      if best == 3 or best == 2 and m.does.cut then
        for _, field in ipairs({ 'x', 'y', 'first', 'last', 'kept', 'area', 'tail' }) do m[field] = heir[field] end
        if best == 2 then m.does.cut(m, min(m.limit, heir.limit)) end
      elseif used >= m.capacity then
        m.does.start(m, m.capacity, 0, 1)
      elseif heir then
        m.does.start(m, used, fraction, heir.per)
      end
    end
    return members
  end

  local changed = string.sub(value, 1, #rule) ~= rule
  if history then
    local count, position = struct.unpack('<B', history)
    local behind = (stamp - writer) % 2 ^ 32
    for back = count, 1, -1 do
      local earlier, bytes
      earlier, bytes, position = struct.unpack('<dI2c0', history, position)
      local time = now - ruleAge - earlier
      if behind > back and (behind <= count + 1 or seen < time) then
        members, changed = inherit(members, bytes, max(seen, time)), true
      end
    end
  end
  if changed then members = inherit(members, rule, max(seen, now - ruleAge)) end
  return members, changed
end
