-- Lease one run, whoever holds it. The new epoch shuts the last holder out.
local id = ARGV[1]
local run = redis.call('HMGET', run_key(id), 'status', 'tenant_key')
if run[1] ~= 'queued' and run[1] ~= 'running' then return 0 end
redis.call('ZREM', shard .. 'ready:' .. run[2], id)
return lease(id, tonumber(ARGV[2]))
