-- A try has made no run. For a moment, one retry with this number counts as a first try.
local key, refused, milliseconds = ARGV[1], KEYS[1] .. ':' .. ARGV[2], tonumber(ARGV[3])
redis.call('ZREM', KEYS[1], key)
redis.call('ZADD', refused, now_ms() + milliseconds, key)
redis.call('PEXPIRE', refused, milliseconds)
return 1
