-- SlidingWindow and SlidingLog: a queue of entries, oldest first, one for each slot or microsecond
-- that was charged. An entry is the time it expires, and the running total of units up to and
-- including it, modulo 2^52. So any sum is one subtraction, and any search is binary.
--
-- The live entries are m.first to m.last-1, and m.x is the running total before them. Those below
-- m.kept are in the stored value from the byte m.area on, where there is space for m.space. Those
-- from m.kept on are in the string m.tail, yet to be written.
local function queue()
  local function entry(m, i)
    if i >= m.kept then return struct.unpack('<dd', m.tail, (i - m.kept) * ENTRY + 1) end
    local from = m.area + i * ENTRY
    if from + ENTRY <= #value then return struct.unpack('<dd', value, from + 1) end
    return struct.unpack('<dd', storedBytes(from, ENTRY))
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

  local function encode(m, expires, units) return struct.pack('<dd', expires, (m.x + units) % HUGE) end

  -- rewrite puts `entries` in the place of all those from i on.
  local function rewrite(m, i, entries)
    if i < m.kept then m.kept = i end
    m.tail = string.sub(m.tail, 1, (i - m.kept) * ENTRY) .. entries
    m.last = i + #entries / ENTRY
  end

  local function used(m) return upTo(m, m.last - 1), 0 end

  local function expiryOfCharge(m, when)
    if m.kind == SLIDING_LOG then return when + ceil(m.per / m.scale) end
    local whole = floor(m.per / m.scale)
    return when + whole + ceil((slotLeft(m, when) + m.per % m.scale * m.slots) / (m.scale * m.slots))
  end

  -- cut keeps only the newest `most` units.
  local function cut(m, most)
    local excess = used(m) - most
    if excess > 0 then m.first, m.x = search(m, upTo, excess), (m.x + excess) % HUGE end
  end

  -- current returns the entry that a charge goes into now, which may be a new one, and its expiry.
  local function current(m)
    local expires = expiryOfCharge(m, m.at)
    local joins = m.last > m.first and expiry(m, m.last - 1) == expires
    return joins and m.last - 1 or m.last, expires
  end

  local function add(m, units)
    if units == 0 then return end
    local i, expires = current(m)
    rewrite(m, i, encode(m, expires, min(used(m) + units, upTo(m, i - 1) + m.limit)))
    if m.kind == SLIDING_LOG then cut(m, m.limit) end
  end

  local function refund(m, units)
    local outOfReach = m.kind == SLIDING_LOG and 0 or upTo(m, current(m) - 1)
    local keep = max(used(m) - units, outOfReach)
    if keep == 0 then return rewrite(m, m.first, '') end
    local i = search(m, upTo, keep - 1)
    rewrite(m, i, encode(m, expiry(m, i), keep))
  end

  local function untilIdle(m) return m.last > m.first and expiry(m, m.last - 1) - m.at or 0 end

  return {
    isQueue = true,
    advance = function(m, to)
      local live = search(m, expiry, to)
      m.first, m.x, m.at = live, (m.x + upTo(m, live - 1)) % HUGE, to
    end,
    wait = function(m, units)
      local excess = used(m) + units - m.limit
      return excess > 0 and expiry(m, search(m, upTo, excess - 1)) - m.at or 0
    end,
    add = add,
    refund = refund,
    undo = function(m, units, when)
      local expires = expiryOfCharge(m, when)
      if m.kind == SLIDING_WINDOW then
        if expires == expiryOfCharge(m, m.at) then refund(m, units) end
        return
      end
      local own = search(m, expiry, expires - 1)
      if own == m.last or expiry(m, own) ~= expires then return end
      local held = upTo(m, own) - upTo(m, own - 1)
      local entries = {}
      for i = held > units and own or own + 1, m.last - 1 do
        entries[#entries + 1] = encode(m, expiry(m, i), upTo(m, i) - min(units, held))
      end
      rewrite(m, own, table.concat(entries))
    end,
    used = used,
    start = function(m, units, fraction) add(m, fraction > 0 and units + 1 or units) end,
    cut = cut,
    untilIdle = untilIdle,
    report = function(m) return used(m), untilIdle(m) end,
  }
end
algorithms[SLIDING_WINDOW], algorithms[SLIDING_LOG] = queue, queue
