-- Remove all of a user's conversations.
local index = shard .. 'talks:' .. ARGV[1]
for _, talk in ipairs(redis.call('ZRANGE', index, 0, -1)) do
  redis.call('DEL', shard .. 'talk:' .. talk)
  for format = 1, FORMAT - 1 do
    local line = queue_for(format) .. 'line:' .. talk
    if redis.call('LLEN', line) == 1 then redis.call('LREM', line, 1, NEWER) end
  end
end
return redis.call('DEL', index)
