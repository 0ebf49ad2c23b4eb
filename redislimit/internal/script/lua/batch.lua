-- The script's entry: it serves each request in turn, all at one reading of the server's clock.
local decide -- the general path, built only if a request needs it

local function serve(first, second, third, fourth, fifth)
  if verb < RESET then
    local reply = verb == FAST_TAKE and fastTake(first, second, third, fourth, fifth)
    if reply then return reply end
    decide = decide or generalPath()
    return decide()
  elseif verb == RESET then
    call('DEL', key, oldKey or key)
  elseif verb == PROBE then
    call('SET', key, '', 'NX', 'PX', '1') -- It changes nothing: an empty value is read as a new key.
  elseif verb ~= PING then
    return countMachines(first)
  end
  return ''
end

local time = call('TIME')
local replies, count, keysUsed, serverNow = {}, 0, 0, time[1] * 1000000 + time[2]
operandsEnd = 1
while operandsEnd < #requests do
  local hasOldKey, size, first, second, third, fourth, fifth, position
  verb, hasOldKey, newGeneration, now, rule, size, first, second, third, fourth, fifth, position =
    unpack('<BBI4dHc0Hddddd', requests, operandsEnd)
  operandsAt, operandsEnd = position - 40, position - 40 + size
  key, oldKey = KEYS[keysUsed + 1], hasOldKey == 1 and KEYS[keysUsed + 2]
  count, keysUsed = count + 1, keysUsed + 1 + hasOldKey

  -- Only tests give the time. Their clock may stand still, so their keys must outlive it.
  if now == 0 then now, spareTTL = serverNow, 0 else spareTTL = 3600000 end

  -- A script does not roll back, so one request's error must not hide the replies to the others.
  local served, reply = pcall(serve, first, second, third, fourth, fifth)
  replies[count] = served and reply or '\255' .. tostring(type(reply) == 'table' and reply.err or reply)
end
return replies
