-- Record how a try of a tool ended. Returns 1 if that has opened its breaker.
local ticket, health, milliseconds, limit, pause = unpack(ARGV)
local now, tool = now_ms(), redis.call('HMGET', KEYS[1], 'open_until', 'probe', 'failures', 'last')
redis.call('ZREM', KEYS[1] .. ':slots', ticket)
if health == '' then  -- It was cancelled, which says nothing.
  if tool[2] == ticket then redis.call('HSET', KEYS[1], 'open_until', now, 'probe', '') end
  return 0
end
if tool[4] == ticket then return 0 end
local recent = KEYS[1] .. ':' .. math.floor(now / 10000)
if redis.call('HINCRBY', recent, health, 1) == 1 then redis.call('PEXPIRE', recent, 70000) end
redis.call('HINCRBY', recent, 'ms', milliseconds)
if tool[1] and tool[2] ~= ticket then return 0 end  -- It began before the breaker opened.
if health == 'failed' and limit ~= '0' then
  redis.call('HSET', KEYS[1], 'last', ticket)
  if redis.call('HINCRBY', KEYS[1], 'failures', 1) < tonumber(limit) and not tool[1] then return 0 end
  redis.call('HSET', KEYS[1], 'open_until', now + tonumber(pause), 'probe', '')
  return 1
end
if tool[1] or (tool[3] and health == 'ok') then
  redis.call('HDEL', KEYS[1], 'open_until', 'probe', 'failures', 'last')
end
return 0
