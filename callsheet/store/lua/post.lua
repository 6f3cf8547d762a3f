-- Put a letter into a run's inbox, once per name. Returns 0 if the run has ended.
local id, name, letter, halt, ring = unpack(ARGV)
local status = redis.call('HGET', run_key(id), 'status')
if status ~= 'queued' and status ~= 'running' and status ~= 'waiting' then return 0 end
redis.call('HSETNX', run_key(id, 'inbox'), name, letter)
if halt == '1' then redis.call('HSET', run_key(id), 'halted', 1) end
if status == 'waiting' then
  enqueue(id)
elseif ring == '1' then
  redis.call('PUBLISH', shard .. 'mail', id)
end
return 1
