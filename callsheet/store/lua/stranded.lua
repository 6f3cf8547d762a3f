-- Whether a run's status says that it is unfinished while the indexes do not.
local id = ARGV[1]
local status, queue = redis.call('HGET', run_key(id), 'status'), queue_for(format_of(id))
if status == 'waiting' then return redis.call('ZSCORE', queue .. 'waiting', id) and 0 or 1 end
if status ~= 'queued' and status ~= 'running' then return 0 end
return 1 - redis.call('SISMEMBER', queue .. 'active', id)
