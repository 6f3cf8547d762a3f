-- The key for a try of a request: `new` for a first one, and for a retry that of the one before.
local key, retry, recent = ARGV[1], ARGV[2], tonumber(ARGV[3])
local now = now_ms()
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - recent)
if retry ~= '0' and not redis.call('ZSCORE', KEYS[1], key) then
  local refused = KEYS[1] .. ':' .. retry
  redis.call('ZREMRANGEBYSCORE', refused, '-inf', now)
  if #redis.call('ZPOPMIN', refused) == 0 then
    local earlier = redis.call('ZRANGE', KEYS[1], 0, 1)
    if #earlier > 1 then return false end
    key = earlier[1] or key
  end
end
redis.call('ZADD', KEYS[1], now, key)
redis.call('PEXPIRE', KEYS[1], recent)
return key
