-- The messages of a conversation's last `count` runs, or with 0 of all, the oldest first.
local found = {}
for _, id in ipairs(redis.call('ZRANGE', shard .. 'thread:' .. ARGV[1] .. ':runs', 0 - ARGV[2], -1)) do
  found[#found + 1] = redis.call('HGET', run_key(id), 'messages') or nil
end
return found
