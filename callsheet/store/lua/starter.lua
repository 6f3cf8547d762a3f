-- Record which key started a run, unless one is recorded, and return the one that is.
local id, name = unpack(ARGV)
if redis.call('EXISTS', run_key(id)) == 0 then return false end
redis.call('HSETNX', run_key(id), 'started_by', name)
return redis.call('HGET', run_key(id), 'started_by')
