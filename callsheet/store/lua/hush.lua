-- Remove all of a user's conversations.
local index = shard .. 'talks:' .. ARGV[1]
for _, talk in ipairs(redis.call('ZRANGE', index, 0, -1)) do redis.call('DEL', shard .. 'talk:' .. talk) end
return redis.call('DEL', index)
