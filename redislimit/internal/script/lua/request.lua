-- script.go joins the files of this folder into one script, after a constant for each kind's code.
-- docs/redis-format.md describes the stored value, and wire.go the requests and the replies.
--
-- Lua's numbers are doubles. Every number here is a whole one below 2^53, so it is exact, and none
-- goes through tostring, which keeps 14 digits. Times are microseconds.

local FAST_TAKE, TAKE, PEEK, CHARGE, REFUND, UNDO, UNBOOK, LATE_CHARGE, LATE_REFUND = 0, 1, 2, 3, 4, 5, 6, 7, 8
local RESET, PING, PROBE = 9, 10, 11 -- and 12, which counts the machines

local HUGE = 2 ^ 52
local MEMBER, ENTRY = 29, 16 -- bytes in a member of the rule, and in an entry of a queue

-- Up to SHORT entries, a value is written whole. Beyond, its queues are given spare space and written
-- in place, so that a charge costs the same however long they are. No call moves many more than MANY.
local SHORT, MANY = 24, 2048

local call, pack, unpack, format, sub = redis.call, struct.pack, struct.unpack, string.format, string.sub
local floor, ceil, min, max = math.floor, math.ceil, math.min, math.max

-- The request that is being served. Its operands are the bytes of `requests` from operandsAt to operandsEnd.
local requests = ARGV[1]
local key, oldKey, verb, newGeneration, now, spareTTL, rule, operandsAt, operandsEnd

-- migrate moves a value from the name that an earlier version gave the key, and reports whether there was one.
local function migrate()
  local old = oldKey and call('GET', oldKey)
  if not old then return false end
  call('SET', key, old, 'PX', format('%d', max(call('PTTL', oldKey), 1000)))
  call('DEL', oldKey)
  return true
end

