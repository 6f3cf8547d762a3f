-- Drop a member that `outbox_take` gave us, or put it off, unless it has been made due anew meanwhile.
local member, score, delay = unpack(ARGV)
if tonumber(redis.call('ZSCORE', KEYS[1], member) or 0) ~= tonumber(score) then return 0 end
if delay == '' then return redis.call('ZREM', KEYS[1], member) end
return redis.call('ZADD', KEYS[1], now_ms() + tonumber(delay), member)
