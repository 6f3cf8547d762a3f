-- Accept a run. With `hold`, it is leased to its submitter in place of being queued.
local id, record, tenant, user, created, hold = unpack(ARGV, 1, 6)
local fields, at = take(7)
if redis.call('EXISTS', run_key(id)) == 1 then return 0 end
redis.call('HSET', run_key(id), 'epoch', 0, 'tenant_key', tenant, 'rank', created, unpack(fields))
redis.call('RPUSH', run_key(id, 'journal'), record)
store_values(id, (take(at)))
redis.call('ZADD', shard .. 'runs', created, id)
redis.call('ZADD', shard .. 'runs:' .. tenant, created, id)
if user ~= '' then redis.call('ZADD', shard .. 'owned:' .. user, created, id) end
if hold == '0' then enqueue(id) else lease(id, tonumber(hold)) end
return 1
