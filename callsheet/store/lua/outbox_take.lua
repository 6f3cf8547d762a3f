-- Take the members of a sorted set that are due, and make them due again later in case we die.
local now = now_ms()
local later = now + tonumber(ARGV[1])
local members = redis.call('ZRANGE', KEYS[1], '-inf', now, 'BYSCORE', 'LIMIT', 0, ARGV[2])
for _, member in ipairs(members) do redis.call('ZADD', KEYS[1], later, member) end
return {later, members}
