-- convert returns the members of the request's rule, each starting at `time` with what the most
-- similar of the stored members, `olds`, had used. Of several, it takes the one that had used most.
local function convert(olds, time)
  local SAME_KIND, SAME_PERIOD, IDENTICAL = 1, 2, 3
  local function similarity(old, m)
    if old.kind ~= m.kind then return 0 end
    if old.per ~= m.per or old.scale ~= m.scale or old.slots ~= m.slots then return SAME_KIND end
    return (old.limit == m.limit and old.capacity == m.capacity) and IDENTICAL or SAME_PERIOD
  end

  for _, old in ipairs(olds) do old.does.advance(old, time) end
  local members = readRule(rule, time)
  for _, m in ipairs(members) do
    local source, best, used, fraction = nil, -1, 0, 0
    for _, old in ipairs(olds) do
      local score, oldUsed, oldFraction = similarity(old, m), old.does.used(old)
      -- However far it was overcharged, a queue passes on only its newest Limit units.
      if old.does.isQueue then oldUsed = min(oldUsed, old.limit) end
      if score > best or score == best
          and (oldUsed > used or oldUsed == used and oldFraction / old.per > fraction / source.per) then
        source, best, used, fraction = old, score, oldUsed, oldFraction
      end
    end

    if best == IDENTICAL or best == SAME_PERIOD and m.does.cut then
      for _, field in ipairs({ 'x', 'y', 'first', 'last', 'kept', 'area', 'space', 'tail', 'newest' }) do m[field] = source[field] end
      if best == SAME_PERIOD then m.does.cut(m, min(m.limit, source.limit)) end
    elseif source and (m.does.isQueue and source.does.isQueue or m.kind == WEIGHTED_WINDOW and source.kind == m.kind) then
      m.does.inherit(m, source, 0)
      m.does.cut(m, m.does.isQueue and min(m.limit, source.limit))
    elseif used >= m.capacity then
      m.does.start(m, m.capacity, 0, 1)
    elseif source then
      m.does.start(m, used, fraction, source.per)
    end
  end
  return members
end

-- keepStoredSlots gives each member whose Slots the rule leaves to the default, as a bit of `defaults` says,
-- the Slots of a live stored member with the same Per. So a new default disturbs no key that is in use.
local function keepStoredSlots(olds, defaults)
  for i, m in ipairs(readRule(rule, now)) do
    for _, old in ipairs(floor(defaults / 2 ^ (i - 1)) % 2 == 1 and olds or {}) do
      if old.kind == m.kind and old.per == m.per and old.scale == m.scale and m.limit * (old.slots + 1) < HUGE then
        old.does.advance(old, old.at)
        local at = 2 + (i - 1) * MEMBER + 3 -- the bytes before the member's slots
        if old.newest > now then rule = sub(rule, 1, at) .. pack('<H', old.slots) .. sub(rule, at + 3) end
      end
    end
  end
end

