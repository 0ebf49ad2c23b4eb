-- TokenBucket and LeakyBucket. The state is the debt, the time until the bucket is idle: m.x
-- microseconds, and m.y parts of one. A microsecond has limit*scale parts, so a unit costs exactly
-- m.per of them and nothing drifts. The client, which has 128-bit arithmetic, gives each request's
-- cost and the largest debt with which it fits (the room) in the same form.
local function bucket()
  local function shift(m, whole, part)
    local parts = m.limit * m.scale
    whole, part = m.x + whole, m.y + part
    if part >= parts then
      whole, part = whole + 1, part - parts
    elseif part < 0 then
      whole, part = whole - 1, part + parts
    end
    if whole < 0 then
      whole, part = 0, 0
    elseif whole >= HUGE then
      whole, part = HUGE, 0
    end
    m.x, m.y = whole, part
  end

  return {
    isBucket = true,
    advance = function(m, to)
      shift(m, m.at - to, 0)
      m.at = to
    end,
    wait = function(m)
      return m.x - m.roomWhole + (m.y > m.roomPart and 1 or 0)
    end,
    add = function(m) shift(m, m.costWhole, m.costPart) end,
    refund = function(m) shift(m, -m.costWhole, -m.costPart) end,

    -- For a token bucket's undo, the room is the cost of the whole charge, which holds that less all the
    -- refill since. Otherwise it is the debt that the charge left. If only time has changed that since, no other
    -- charge has followed.
    undo = function(m, _, when)
      local left = m.roomWhole - max(m.at - when, 0)
      if m.kind ~= TOKEN_BUCKET or verb == UNBOOK then
        if m.x == left and m.y == m.roomPart then shift(m, -m.costWhole, -m.costPart) end
      elseif left > m.costWhole or left == m.costWhole and m.roomPart > m.costPart then
        shift(m, -m.costWhole, -m.costPart)
      elseif left >= 0 then
        shift(m, -left, -m.roomPart)
      end
    end,

    -- Here the room is the debt of a bucket that has nothing left.
    lateCharge = function(m)
      local function overdrawn() return m.x > m.roomWhole or m.x == m.roomWhole and m.y > m.roomPart end
      if overdrawn() then return false end
      shift(m, m.costWhole, m.costPart)
      if not overdrawn() then return true end
      m.x, m.y = m.roomWhole, m.roomPart
    end,
    lateRefund = function(m, _, when)
      if m.costWhole >= m.at - when then shift(m, m.at - when - m.costWhole, -m.costPart) end
    end,

    used = function(m)
      local units, fraction = muldiv(m.x, m.limit * m.scale, m.per)
      fraction = fraction + m.y
      return units + floor(fraction / m.per), fraction % m.per
    end,
    start = function(m, used, fraction, over)
      local parts = m.limit * m.scale
      local extra = roundedUp(muldiv(fraction, m.per, over))
      m.x, m.y = muldiv(used, m.per, parts)
      shift(m, floor(extra / parts), extra % parts)
    end,
    inherit = function(m, old) m.x, m.y = old.x, old.y end,
    untilIdle = function(m) return m.y > 0 and m.x + 1 or m.x end,
    report = function(m) return m.x, m.y, 0 end,
  }
end
algorithms[TOKEN_BUCKET], algorithms[LEAKY_BUCKET] = bucket, bucket
