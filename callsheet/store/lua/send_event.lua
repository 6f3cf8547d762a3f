-- Give an event to every wait that is listed for its topic, or else keep it for the first one.
local topic, message, name, tenant, user, once, request, remember, keep, most = unpack(ARGV)
local sent = shard .. 'sent:' .. once
local earlier = redis.call('LRANGE', sent, 0, -1)
if earlier[1] then return earlier[1] == request and earlier or {'conflict', 0} end

local result, listeners = {request, 0}, shard .. 'listening:' .. topic
for _, member in ipairs(redis.call('SMEMBERS', listeners)) do
  local id, task = string.match(member, '^(%x+) (.*)$')
  local status = redis.call('HGET', run_key(id), 'status')
  if status == 'waiting' or status == 'queued' or status == 'running' then
    redis.call('HSET', run_key(id, 'inbox'), 'event:' .. task, message .. '\n' .. task)
    if status == 'waiting' then set_status(id, 'queued') else redis.call('PUBLISH', shard .. 'mail', id) end
    result[2] = result[2] + 1
    if #result < 102 then result[#result + 1] = id end
  end
end
redis.call('DEL', listeners)

if result[2] == 0 then
  local now, all = now_ms(), shard .. 'kept-by:' .. tenant
  redis.call('ZREMRANGEBYSCORE', all, '-inf', now - keep)
  if redis.call('ZCARD', all) >= tonumber(most) then return {'full', 0} end
  redis.call('HSET', shard .. 'event:' .. name, 'message', message, 'tenant', tenant, 'user', user)
  redis.call('PEXPIRE', shard .. 'event:' .. name, keep)
  for _, index in ipairs({all, shard .. 'kept:' .. topic, user ~= '' and shard .. 'kept-for:' .. user or nil}) do
    redis.call('ZREMRANGEBYSCORE', index, '-inf', now - keep)
    local last = redis.call('ZRANGE', index, -1, -1, 'WITHSCORES')[2]  -- They keep their order.
    redis.call('ZADD', index, string.format('%.3f', math.max(now, tonumber(last or 0) + 0.001)), name)
    redis.call('PEXPIRE', index, keep)
  end
end
redis.call('RPUSH', sent, unpack(result))
redis.call('PEXPIRE', sent, remember)
return result
