-- Lease one run, whoever holds it. The new epoch shuts the last holder out.
local id = ARGV[1]
if format_of(id) > FORMAT then return nil end
local status = redis.call('HGET', run_key(id), 'status')
local wake = status == 'waiting' and redis.call('ZSCORE', queue_for(format_of(id)) .. 'waiting', id)
local due = wake and wake ~= 'inf' and tonumber(wake) <= now_ms()
if status ~= 'queued' and status ~= 'running' and not due then return nil end
local losses = status == 'running' and redis.call('HINCRBY', run_key(id), 'losses', 1) or 0
adopt(id, true)
return {id, lease(id, tonumber(ARGV[2])), losses}
