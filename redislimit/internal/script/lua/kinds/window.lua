-- FixedWindow and WeightedWindow. m.x counts the window that holds m.at, and m.y the one before,
-- which a FixedWindow leaves at 0.
local function window()
  local function used(m)
    if m.y == 0 then return m.x, 0 end
    local weighted, fraction = muldiv(m.y, slotLeft(m, m.at), m.per)
    return m.x + weighted, fraction
  end
  local function usedRoundedUp(m)
    local units, fraction = used(m)
    return fraction > 0 and units + 1 or units
  end
  local function refund(m, units) m.x = max(m.x - units, 0) end
  local function untilIdle(m)
    if m.x == 0 and m.y == 0 then return 0 end
    local left = slotLeft(m, m.at)
    if m.kind == WEIGHTED_WINDOW and m.x > 0 then left = left + m.per end
    return ceil(left / m.scale)
  end

  return {
    advance = function(m, to)
      local past = (to - m.at) * m.scale - slotLeft(m, m.at)
      if past >= 0 then
        m.x, m.y = 0, (m.kind == WEIGHTED_WINDOW and past < m.per) and m.x or 0
      end
      m.at = to
    end,
    wait = function(m, units)
      if usedRoundedUp(m) + units <= m.limit then return 0 end
      local left = slotLeft(m, m.at)
      if m.kind == WEIGHTED_WINDOW then
        if m.x + units <= m.limit then
          left = left - muldiv(m.limit - m.x - units, m.per, m.y)
        else
          left = left + m.per - muldiv(m.limit - units, m.per, m.x)
        end
      end
      return ceil(left / m.scale)
    end,
    add = function(m, units) m.x = min(m.x + units, m.limit) end,
    refund = refund,
    undo = function(m, units, when)
      if (m.at - when) * m.scale < slotLeft(m, when) then refund(m, units) end
    end,
    used = used,
    start = function(m, units, fraction) m.x = fraction > 0 and units + 1 or units end,
    cut = function(m)
      m.x = min(m.x, m.limit)
      if usedRoundedUp(m) > m.limit then
        local most, rest = muldiv(m.limit - m.x, m.per, slotLeft(m, m.at))
        m.y = min(m.y, rest > 0 and most + 1 or most)
      end
    end,
    untilIdle = untilIdle,
    report = function(m) return usedRoundedUp(m), untilIdle(m) end,
  }
end
algorithms[FIXED_WINDOW], algorithms[WEIGHTED_WINDOW] = window, window
