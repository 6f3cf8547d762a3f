-- Lease up to `room` runs: first those whose runner fell silent, then one per tenant in turn.
-- If the reply is lost, these leases run out and the runs are claimed again.
local room, milliseconds = tonumber(ARGV[1]), tonumber(ARGV[2])
local ids = redis.call('ZRANGE', shard .. 'leases', '-inf', now_ms(), 'BYSCORE', 'LIMIT', 0, room)
while #ids < room do
  local tenant = redis.call('ZRANGE', shard .. 'turns', 0, 0)[1]
  if not tenant then break end
  local id = redis.call('ZPOPMIN', shard .. 'ready:' .. tenant)[1]
  if id then
    ids[#ids + 1] = id
    redis.call('ZADD', shard .. 'turns', redis.call('INCR', shard .. 'turn'), tenant)
  else
    redis.call('ZREM', shard .. 'turns', tenant)
  end
end
local claimed = {}
for i, id in ipairs(ids) do claimed[i] = {id, lease(id, milliseconds)} end
return claimed
