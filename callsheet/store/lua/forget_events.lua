-- Remove the kept events that name a user, and those on some topics that name nobody.
local count = 0
local function remove(index, user)
  for _, name in ipairs(redis.call('ZRANGE', index, 0, -1)) do
    local tenant, whose = unpack(redis.call('HMGET', shard .. 'event:' .. name, 'tenant', 'user'))
    if whose == user then
      count = count + redis.call('DEL', shard .. 'event:' .. name)
      redis.call('ZREM', shard .. 'kept-by:' .. tenant, name)
    end
  end
end
remove(shard .. 'kept-for:' .. ARGV[1], ARGV[1])
redis.call('DEL', shard .. 'kept-for:' .. ARGV[1])
for _, topic in ipairs((take(2))) do remove(shard .. 'kept:' .. topic, '') end
return count
