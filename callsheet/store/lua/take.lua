-- Lease one run, whoever holds it. The new epoch shuts the last holder out.
local id = ARGV[1]
if format_of(id) > FORMAT then return nil end
local status, deps, own_wake = unpack(redis.call('HMGET', run_key(id), 'status', 'deps', 'wake'))
if deps and ARGV[3] ~= '1' then return nil end
local wake = status == 'waiting' and redis.call('ZSCORE', queue_for(format_of(id)) .. 'waiting', id)
if wake and deps then wake = own_wake ~= '' and own_wake end
local due = wake and wake ~= 'inf' and tonumber(wake) <= now_ms()
if status ~= 'queued' and status ~= 'running' and not due then return nil end
local losses = status == 'running' and redis.call('HINCRBY', run_key(id), 'losses', 1) or 0
adopt(id, true)
return {id, lease(id, tonumber(ARGV[2])), losses}
