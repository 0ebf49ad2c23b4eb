-- SlidingWindow and SlidingLog: a queue of entries, oldest first, one for each slot or microsecond
-- that was charged. An entry is the time it expires, and the running total of units up to and
-- including it, modulo 2^52. So any sum is one subtraction, and any search is binary.
--
-- The live entries are m.first to m.last-1, and m.x is the running total before them. Those below
-- m.kept are in the stored value from the byte m.area on, where there is space for m.space. Those
-- from m.kept on are in the string m.tail, yet to be written. Once the queue has been advanced, m.y is
-- the units that it holds, and m.newest the expiry of its last entry.
local function queue()
  local function expiryOfCharge(m, when)
    if m.kind == SLIDING_LOG then return when + ceil(m.per / m.scale) end
    local whole = m.scale == 1 and m.per or floor(m.per / m.scale)
    return when + whole + ceil((slotLeft(m, when) + m.per % m.scale * m.slots) / (m.scale * m.slots))
  end

  -- entry returns an entry's expiry and total, and the time of its newest charge if it was inherited. Such an
  -- entry of a window holds that time plus Per, and half a microsecond as a mark. Were only its slot kept, each
  -- change of rule would round it up again.
  local function entry(m, i)
    local bytes, from = m.tail, (i - m.kept) * ENTRY
    if i < m.kept then
      bytes, from = value, m.area + i * ENTRY
      if from + ENTRY > #value then bytes, from = storedEntries(m, i, i + 1), 0 end
    end
    local expires, total = unpack('<dd', bytes, from + 1)
    if expires % 1 == 0 then return expires, total end
    local made = floor(expires) - ceil(m.per / m.scale)
    return expiryOfCharge(m, made), total, made
  end
  local function expiry(m, i) return (entry(m, i)) end

  -- upTo returns the live units in the entries up to and including i.
  local function upTo(m, i)
    if i < m.first then return 0 end
    local _, total = entry(m, i)
    return (total - m.x) % HUGE
  end

  -- search returns the first live entry whose measure is above bound, or m.last. It tries the
  -- oldest first, since that is nearly always the answer.
  local function search(m, measure, bound)
    local low, high, probe = m.first, m.last, m.first
    while low < high do
      if measure(m, probe) > bound then high = probe else low = probe + 1 end
      probe = floor((low + high) / 2)
    end
    return low
  end

  local function encode(m, expires, units) return pack('<dd', expires, (m.x + units) % HUGE) end

  local function inherited(m, made, total)
    local marked = made + ceil(m.per / m.scale) + 0.5
    return pack('<dd', m.kind == SLIDING_WINDOW and marked < HUGE and marked or expiryOfCharge(m, made), total)
  end

  local function summarize(m)
    local total = m.x
    if m.last > m.first then m.newest, total = entry(m, m.last - 1) else m.newest = m.at end
    m.y = (total - m.x) % HUGE
  end

  -- rewrite puts `bytes` in the place of all the entries from i on.
  local function rewrite(m, i, bytes)
    if i <= m.kept then m.kept, m.tail = i, bytes else m.tail = sub(m.tail, 1, (i - m.kept) * ENTRY) .. bytes end
    m.last = i + #bytes / ENTRY
    summarize(m)
  end

  -- cut keeps only the newest `most` units.
  local function cut(m, most)
    local excess = m.y - most
    if excess > 0 then
      m.first, m.x = search(m, upTo, excess), (m.x + excess) % HUGE
      summarize(m)
    end
  end

  local function add(m, units)
    local i, expires, total = m.last, expiryOfCharge(m, m.at), m.y + units
    if m.newest == expires then i = i - 1 end
    if total > m.limit then total = min(total, upTo(m, i - 1) + m.limit) end
    rewrite(m, i, encode(m, expires, total))
    if m.kind == SLIDING_LOG then cut(m, m.limit) end
  end

  -- refund gives back the newest units. In a window it reaches no slot before the one that holds `when`.
  local function refund(m, units, when)
    local keep = max(m.y - units, 0)
    if m.kind == SLIDING_WINDOW then keep = max(keep, upTo(m, search(m, expiry, expiryOfCharge(m, when or m.at) - 1) - 1)) end
    if keep == 0 then return rewrite(m, m.first, '') end
    local i = search(m, upTo, keep - 1)
    rewrite(m, i, encode(m, expiry(m, i), keep))
  end

  -- shifted returns the entries from `from` up to `to`, with `change` added to their running totals.
  local function shifted(m, from, to, change)
    local bytes, parts = entries(m, from, to), {}
    for i = 1, to - from do
      local expires, total = unpack('<dd', bytes, (i - 1) * ENTRY + 1)
      parts[i] = pack('<dd', expires, (total + change) % HUGE)
    end
    return table.concat(parts)
  end

  -- adjust adds units to the entry with that expiry, or takes some away. That changes the running totals on one
  -- side of the entry. If both sides are long, it adds to the newest entry or takes from the oldest instead. The
  -- count is then right at once, and at no later time too low.
  local function adjust(m, change, expires)
    local own = search(m, expiry, expires - 1)
    local after = (own < m.last and expiry(m, own) == expires) and own + 1 or own
    local before, through = upTo(m, own - 1), upTo(m, after - 1)
    change = max(change, before - through)
    local emptied = through + change == before
    if change == 0 or expires <= m.at then
      return
    elseif m.last - own <= MANY then
      rewrite(m, own, (emptied and '' or encode(m, expires, through + change)) .. shifted(m, after, m.last, change))
    elseif change > 0 then
      add(m, change)
    elseif own - m.first <= MANY then
      local first = emptied and m.first + 1 or m.first
      overwrite(m.area + first * ENTRY, shifted(m, m.first, own, -change))
      fetch()
      m.first, m.x, m.y, m.patched = first, (m.x - change) % HUGE, m.y + change, true
    else
      cut(m, m.y + change)
    end
  end

  local function wait(m, units)
    local excess = m.y + units - m.limit
    return excess > 0 and expiry(m, search(m, upTo, excess - 1)) - m.at or 0
  end

  return {
    isQueue = true,
    advance = function(m, to)
      m.at = to
      summarize(m)
      if m.last > m.first and (m.last - m.first == 1 and m.newest or entry(m, m.first)) <= to then
        local live = search(m, expiry, to)
        m.first, m.x = live, (m.x + upTo(m, live - 1)) % HUGE
        summarize(m)
      end
    end,
    wait = wait,
    add = add,
    refund = refund,
    undo = function(m, units, when) adjust(m, -units, expiryOfCharge(m, when)) end,
    lateCharge = function(m, units, when)
      local fits = max(min(units, m.limit - m.y), 0)
      adjust(m, fits, expiryOfCharge(m, when))
      return fits == units
    end,

    -- The first entry from `when` on is most likely the charge's own. A newer one may have a receipt of its own,
    -- which would then find nothing to give back.
    lateRefund = function(m, units, when)
      local expires, before = expiryOfCharge(m, when), m.y
      if expires <= m.at then return end
      local own = search(m, expiry, expires - 1)
      if own < m.last then adjust(m, -units, expiry(m, own)) end
      if before - m.y < units then refund(m, units - (before - m.y), when) end
    end,
    used = function(m) return m.y, 0 end,
    start = function(m, units, fraction)
      units = roundedUp(units, fraction)
      rewrite(m, 0, units > 0 and inherited(m, m.at, units) or '')
    end,
    cut = function(m, most)
      summarize(m)
      cut(m, most)
    end,

    -- A slot's charges count as made at its last microsecond. The charges of a very long log are taken in
    -- groups, each of which counts as made with its newest.
    inherit = function(m, old, step)
      local count, parts, newest = old.last - old.first, {}, m.at
      local stride = count > 2 * MANY and ceil(4 * count / MANY) or 1
      if stride == 1 then old.tail, old.kept = entries(old, old.first, old.last), old.first end
      local span = old.kind == SLIDING_LOG and ceil(old.per / old.scale) or floor(old.per / old.scale) + 1
      m.x = old.x
      for i = old.first + (count - 1) % stride, old.last - 1, stride do
        local expires, total, made = entry(old, i)
        made = min((made or expires - span) - step, m.at)
        expires = expiryOfCharge(m, made)
        if expires <= m.at then
          m.x = total
        else
          parts[expires == newest and #parts or #parts + 1], newest = inherited(m, made, total), expires
        end
      end
      rewrite(m, 0, table.concat(parts))
    end,
    untilIdle = function(m) return m.newest - m.at end,
    report = function(m)
      local moreAfter = m.y > m.limit and wait(m, 1) or (m.last - m.first > 1 and entry(m, m.first) or m.newest) - m.at
      return m.y, m.newest - m.at, moreAfter
    end,
  }
end
algorithms[SLIDING_WINDOW], algorithms[SLIDING_LOG] = queue, queue

