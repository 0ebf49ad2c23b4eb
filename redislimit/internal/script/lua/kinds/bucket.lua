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

    -- Here the room is the debt that the charge left. If only time has changed it since, no other
    -- charge has followed.
    undo = function(m, _, when)
      local since = max(m.at - when, 0)
      if m.kind == TOKEN_BUCKET and verb == UNDO then
        if m.costWhole >= since then shift(m, since - m.costWhole, -m.costPart) end
      elseif m.x == m.roomWhole - since and m.y == m.roomPart then
        shift(m, -m.costWhole, -m.costPart)
      end
    end,

    used = function(m)
      local units, fraction = muldiv(m.x, m.limit * m.scale, m.per)
      fraction = fraction + m.y
      return units + floor(fraction / m.per), fraction % m.per
    end,
    start = function(m, used, fraction, over)
      local parts = m.limit * m.scale
      local extra, rest = muldiv(fraction, m.per, over)
      if rest > 0 then extra = extra + 1 end
      m.x, m.y = muldiv(used, m.per, parts)
      shift(m, floor(extra / parts), extra % parts)
    end,
    untilIdle = function(m) return m.y > 0 and m.x + 1 or m.x end,
    report = function(m) return m.x, m.y end,
  }
end
algorithms[TOKEN_BUCKET], algorithms[LEAKY_BUCKET] = bucket, bucket
