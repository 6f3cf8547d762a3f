-- List a task's wait for a topic, or take it off the list. Returns the event that it has, if any.
-- That stays in the inbox until the journal has it. One that was sent after `limit` is not its.
local id, epoch, task, topic, limit, on = unpack(ARGV)
if not holds(id, epoch) then return false end
local inbox, listeners, member = run_key(id, 'inbox'), shard .. 'listening:' .. topic, id .. ' ' .. limit .. ' ' .. task
local found = redis.call('HGET', inbox, 'event:' .. task)
if found then return found end
local function receive(message)
  redis.call('HSET', inbox, 'event:' .. task, message .. '\n' .. task)
  return message .. '\n' .. task
end
for _, name in ipairs(redis.call('LRANGE', shard .. 'deliveries', 0, -1)) do  -- One may be on its way.
  local delivery = shard .. 'delivery:' .. name
  if redis.call('ZREM', delivery .. ':waits', member) == 1 then
    local message, at = unpack(redis.call('HMGET', delivery, 'message', 'at'))
    if tonumber(at) <= tonumber(limit) then return receive(message) end
  end
end
if on ~= '1' then
  redis.call('ZREM', listeners, member)
  return false
end
while true do
  local name = redis.call('ZRANGEBYSCORE', shard .. 'kept:' .. topic, '-inf', limit, 'LIMIT', 0, 1)[1]
  if not name then break end
  redis.call('ZREM', shard .. 'kept:' .. topic, name)
  local message, tenant = unpack(redis.call('HMGET', shard .. 'event:' .. name, 'message', 'tenant'))
  if message then
    redis.call('DEL', shard .. 'event:' .. name)
    redis.call('ZREM', shard .. 'kept-by:' .. tenant, name)
    return receive(message)
  end
end
redis.call('ZADD', listeners, limit, member)
return false
