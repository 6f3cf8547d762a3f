-- Keep a file with its run, once. Returns 0 if the run is gone, or its files have no more room.
local id, field, data, most = unpack(ARGV)
local run, values = run_key(id), run_key(id, 'values')
if redis.call('HEXISTS', values, field) == 1 then return 1 end
if redis.call('EXISTS', run) == 0 then return 0 end
if (redis.call('HGET', run, 'file_bytes') or 0) + #data > tonumber(most) then return 0 end
redis.call('HSET', values, field, data)
redis.call('HINCRBY', run, 'file_bytes', #data)
return 1
