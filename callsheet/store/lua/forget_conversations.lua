-- Remove all of a user's conversations, and return their names.
local live, kept = shard .. 'talks:' .. ARGV[1], shard .. 'threads:' .. ARGV[1]
local talks = redis.call('ZUNION', 2, live, kept)
for _, talk in ipairs(talks) do
  local thread = shard .. 'thread:' .. talk
  for _, id in ipairs(redis.call('ZRANGE', thread .. ':runs', 0, -1)) do redis.call('HDEL', run_key(id), 'messages') end
  redis.call('DEL', shard .. 'talk:' .. talk, thread, thread .. ':runs', thread .. ':waiting')
  for format = 1, FORMAT - 1 do
    local line = queue_for(format) .. 'line:' .. talk
    if redis.call('LLEN', line) == 1 then redis.call('LREM', line, 1, NEWER) end
  end
end
redis.call('DEL', live, kept)
return talks
