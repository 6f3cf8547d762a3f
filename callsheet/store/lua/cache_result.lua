-- Keep a tool's result for a user, and drop those that are too old or too many.
local name, value, milliseconds, capacity = ARGV[1], ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4])
local now, ages = now_ms(), KEYS[1] .. ':ages'
redis.call('HSET', KEYS[1], name, value)
redis.call('ZADD', ages, now, name)
local extra = math.max(redis.call('ZCOUNT', ages, '-inf', now - milliseconds), redis.call('ZCARD', ages) - capacity)
for _ = 1, extra do redis.call('HDEL', KEYS[1], redis.call('ZPOPMIN', ages)[1]) end
redis.call('PEXPIRE', KEYS[1], milliseconds)
redis.call('PEXPIRE', ages, milliseconds)
