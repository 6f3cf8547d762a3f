-- Set a hash's field if it still holds what the caller saw and there is room. '' is absence.
local field, seen, value, capacity = unpack(ARGV)
local held = redis.call('HGET', KEYS[1], field) or ''
if held == value then return 'set' end
if held ~= seen then return 'changed' end
if held == '' and redis.call('HLEN', KEYS[1]) >= tonumber(capacity) then return 'full' end
if value == '' then redis.call('HDEL', KEYS[1], field) else redis.call('HSET', KEYS[1], field, value) end
return 'set'
