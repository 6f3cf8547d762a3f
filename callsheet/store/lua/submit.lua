-- Accept a run, unless it is a repeat or over a limit. With `hold`, it is leased and not queued.
local id, record, tenant, user, created, hold, once, request, crew = unpack(ARGV, 1, 9)
local limits, at = take(10)
local fields; fields, at = take(at)
if redis.call('EXISTS', run_key(id)) == 1 then return {'accepted', id} end
local earlier = once ~= '' and redis.call('HGET', shard .. 'requests', once)
if earlier then
  return {redis.call('HGET', run_key(earlier), 'request') == request and 'repeated' or 'conflict', earlier}
end

if redis.call('HEXISTS', shard .. 'frozen', crew) == 1 then return {'frozen', id} end
if #limits > 0 then
  local own = redis.call('ZCARD', shard .. 'ready:' .. tenant) + redis.call('SCARD', shard .. 'running:' .. tenant)
  if redis.call('SCARD', shard .. 'active') >= tonumber(limits[1]) then return {'service', id} end
  if own >= tonumber(limits[2]) then return {'tenant', id} end
  local second = shard .. 'rate:' .. tenant
  local count = redis.call('INCR', second)
  if count == 1 then redis.call('PEXPIRE', second, 1000) end
  if count > tonumber(limits[3]) then return {'rate', id} end
end

redis.call('HSET', run_key(id), 'epoch', 0, 'tenant_key', tenant, 'user_key', user, unpack(fields))
if once ~= '' then
  redis.call('HSET', shard .. 'requests', once, id)
  redis.call('HSET', run_key(id), 'once', once, 'request', request)
end
redis.call('RPUSH', run_key(id, 'journal'), record)
store_values(id, (take(at)))
redis.call('ZADD', shard .. 'runs', created, id)
redis.call('ZADD', shard .. 'runs:' .. tenant, created, id)
if user ~= '' then redis.call('ZADD', shard .. 'owned:' .. user, created, id) end
if hold == '0' then set_status(id, 'queued') else lease(id, tonumber(hold)) end
return {'accepted', id}
