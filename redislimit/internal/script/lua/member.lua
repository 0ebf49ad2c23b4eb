-- A member is one rule of an All with its state: a table with the fields kind, scale, slots, per, limit
-- and capacity, where Per is per/scale microseconds. Its state is the numbers x and y, as of the time `at`.
--
-- Each file of kinds/ registers a function in `algorithms`, under the constant of each kind that it
-- implements. The function returns the table m.does, which has:
--
--   advance(m, to)     lets time pass
--   wait(m, n)         microseconds until n units fit; not positive if they do
--   add(m, n)          charges
--   refund(m, n)       gives back the newest charges
--   undo(m, n, when)   gives back what the charge made at `when` still holds
--   lateCharge(m, n, when)   charges what fits of n units that passed at `when`; true if all did
--   lateRefund(m, n, when)   gives back what a refund at `when` would have, if that still counts
--   used(m)            units in use: a whole number, and a fraction of one over m.per
--   start(m, used, fraction, over)   begins with that much in use
--   cut(m, limit)      optional: fits a state that was copied from a rule with another Limit
--   inherit(m, old, step)    begins with the charges of a member of its own algorithm, moved back by step
--   untilIdle(m)       microseconds until the state is the same as new
--   report(m)          the reply's two numbers of state, and the time until one more unit fits; it may read m.untilIdle
--   isBucket           true if the request carries a cost and a room for the member
--   isAligned          true if the member counts in windows that begin at multiples of Per
--   isQueue            true if the state has entries too, as in kinds/queue.lua
local algorithms = {}

-- muldiv returns the quotient and remainder of a*b/c, for operands up to 2^52. The remainder is
-- always exact, and so is a quotient below 2^53.
local function muldiv(a, b, c)
  local product = a * b
  if product < 2 * HUGE then
    local quotient = floor(product / c)
    return quotient, product - quotient * c
  end
  if a > b then a, b = b, a end
  local quotient, remainder, whole, part = 0, 0, floor(b / c), b % c
  while a > 0 do
    if a % 2 == 1 then
      quotient, remainder = quotient + whole, remainder + part
      if remainder >= c then quotient, remainder = quotient + 1, remainder - c end
    end
    a, whole, part = floor(a / 2), whole * 2, part * 2
    if part >= c then whole, part = whole + 1, part - c end
  end
  return quotient, remainder
end

local function roundedUp(quotient, remainder) return remainder > 0 and quotient + 1 or quotient end

-- slotLeft returns how much of the window or slot that holds `time` is still to come, counted from
-- the Unix epoch, in ticks of 1/(scale*slots) microsecond. A slot is m.per ticks long.
local function slotLeft(m, time)
  if m.scale * m.slots == 1 then return m.per - time % m.per end
  if m.scale == 1 and m.per * m.slots < HUGE then return m.per - time % m.per * m.slots % m.per end
  local _, gone = muldiv(time, m.scale * m.slots, m.per)
  return m.per - gone
end
