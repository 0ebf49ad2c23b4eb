-- script.go joins the files of this folder into one script, after a constant for each kind's code.
-- docs/redis-format.md describes the stored value, and wire.go the request and the reply.
--
-- Lua's numbers are doubles. Every number here is a whole one below 2^53, so it is exact, and none
-- goes through tostring, which keeps 14 digits. Times are microseconds.

local key, rule, request = KEYS[1], ARGV[1], ARGV[2]
local FAST_TAKE, PEEK, CHARGE, REFUND, UNDO = 0, 2, 3, 4, 5 -- the verbs
local STAMP = 0 -- a field of the stored value that the script does not read

-- The last five are the first bucket's, and only fastpath.lua uses them. Reading them here saves a call.
local verb, now, costWhole, costPart, roomWhole, roomPart, parts = struct.unpack('<Bdddddd', request)

-- Only tests give the time. Their clock may stand still, so their keys must outlive it.
local spareTTL = 3600000
if now == 0 then
  local time = redis.call('TIME')
  now, spareTTL = time[1] * 1000000 + time[2], 0
end

-- The whole value, unless it holds a long queue: then everything but the queue's later entries.
local value
if verb == FAST_TAKE then value = redis.call('GET', key) or '' else value = redis.call('GETRANGE', key, '0', '2047') end
