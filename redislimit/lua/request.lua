-- The files of this folder are joined, in the order that script.go gives, into one script.
-- docs/redis-format.md describes the stored value, and wire.go the request and the reply.
--
-- Lua's numbers are doubles. Every number here is a whole one below 2^53, so it is exact, and none
-- goes through tostring, which keeps 14 digits. Times are microseconds.

local key, rule, request, history = KEYS[1], ARGV[1], ARGV[2], ARGV[3]

-- The last five are the first bucket's, and only lone.lua uses them: it saves a call to read them here.
local verb, stamp, now, costWhole, costPart, roomWhole, roomPart, parts = struct.unpack('<BI4dddddd', request)

-- Only tests give the time. Their clock may stand still, so their keys must outlive it.
local spareTTL = 3600000
if now == 0 then
  local time = redis.call('TIME')
  now, spareTTL = time[1] * 1000000 + time[2], 0
end

-- The whole value, unless it holds a long queue: then everything but the queue's far entries.
local value
if verb == 0 then value = redis.call('GET', key) or '' else value = redis.call('GETRANGE', key, '0', '2047') end
