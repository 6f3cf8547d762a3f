-- Keep a text for some ms and tell the processes. Without one, list each with the ms that it has left.
local now, listed = now_ms(), {}
if ARGV[1] then
  redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now)
  redis.call('ZADD', KEYS[1], 'GT', now + ARGV[2], ARGV[1])
  if redis.call('PTTL', KEYS[1]) < tonumber(ARGV[2]) then redis.call('PEXPIRE', KEYS[1], ARGV[2]) end
  redis.call('PUBLISH', KEYS[1], '')
  return listed
end
for i, each in ipairs(redis.call('ZRANGEBYSCORE', KEYS[1], now, '+inf', 'WITHSCORES')) do
  listed[i] = i % 2 == 1 and each or each - now
end
return listed
