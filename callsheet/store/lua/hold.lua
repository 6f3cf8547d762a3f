-- Keep or take a key that expires, if it is ours, free, or `force` is set. 0 ms gives it up.
local name, milliseconds, force = unpack(ARGV)
local holder = redis.call('GET', KEYS[1])
if holder and holder ~= name and force ~= '1' then return 0 end
if milliseconds == '0' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], name, 'PX', milliseconds) end
return 1
