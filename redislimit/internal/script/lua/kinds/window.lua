-- FixedWindow and WeightedWindow. m.x counts the window that holds m.at, and m.y the one before,
-- which a FixedWindow leaves at 0.
local function window()
  local function used(m)
    if m.y == 0 then return m.x, 0 end
    local weighted, fraction = muldiv(m.y, slotLeft(m, m.at), m.per)
    return m.x + weighted, fraction
  end
  local function usedRoundedUp(m) return roundedUp(used(m)) end
  local function refund(m, units) m.x = max(m.x - units, 0) end
  local function untilIdle(m)
    if m.x == 0 and m.y == 0 then return 0 end
    local left = slotLeft(m, m.at)
    if m.kind == WEIGHTED_WINDOW and m.x > 0 then left = left + m.per end
    return ceil(left / m.scale)
  end

  local function wait(m, units)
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
  end

  -- adjust adds units to the window that holds `when`, or takes some away, if that window still counts.
  local function adjust(m, change, when)
    local past = (m.at - when) * m.scale - slotLeft(m, when)
    if past < 0 then
      m.x = max(m.x + change, 0)
    elseif m.kind == WEIGHTED_WINDOW and past < m.per then
      m.y = min(max(m.y + change, 0), max(m.y, m.limit))
    end
  end
  local function undo(m, units, when) adjust(m, -units, when) end

  return {
    isAligned = true,
    advance = function(m, to)
      local past = (to - m.at) * m.scale - slotLeft(m, m.at)
      if past >= 0 then
        m.x, m.y = 0, (m.kind == WEIGHTED_WINDOW and past < m.per) and m.x or 0
      end
      m.at = to
    end,
    wait = wait,
    add = function(m, units) m.x = min(m.x + units, m.limit) end,
    refund = refund,
    undo = undo,
    lateRefund = undo,
    lateCharge = function(m, units, when)
      local fits = max(min(units, m.limit - usedRoundedUp(m)), 0)
      adjust(m, fits, when)
      return fits == units
    end,
    used = used,
    start = function(m, units, fraction) m.x = roundedUp(units, fraction) end,
    cut = function(m)
      m.x = min(m.x, m.limit)
      if usedRoundedUp(m) > m.limit then m.y = min(m.y, roundedUp(muldiv(m.limit - m.x, m.per, slotLeft(m, m.at)))) end
    end,

    -- The previous count is rescaled, so that the estimate stays what it was.
    inherit = function(m, old)
      local share = roundedUp(muldiv(slotLeft(old, old.at), m.per, old.per))
      m.x, m.y = old.x, min(roundedUp(muldiv(old.y, share, slotLeft(m, m.at))), HUGE / 2)
    end,
    untilIdle = untilIdle,
    report = function(m)
      local units = usedRoundedUp(m)
      return units, m.untilIdle, m.kind == WEIGHTED_WINDOW and units > 0 and wait(m, max(m.limit - units, 0) + 1) or m.untilIdle
    end,
  }
end
algorithms[FIXED_WINDOW], algorithms[WEIGHTED_WINDOW] = window, window
