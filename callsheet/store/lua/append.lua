-- Append records under an epoch, with all that they imply. Returns 0 if the run is not ours.
local id, epoch, length, status, seal, halt = unpack(ARGV, 1, 6)
local records, values, intents, read, at
records, at = take(7)
values, at = take(at)
intents, at = take(at)
read = take(at)
local run, journal, inbox = run_key(id), run_key(id, 'journal'), run_key(id, 'inbox')

if not (holds(id, epoch) and redis.call('LLEN', journal) == tonumber(length)) then
  -- Our own append, whose reply was lost? The last record's hash covers all before it.
  return #records > 0 and redis.call('LINDEX', journal, length + #records - 1) == records[#records] and 1 or 0
end
for _, record in ipairs(records) do redis.call('RPUSH', journal, record) end
store_values(id, values)
for _, call in ipairs(intents) do redis.call('HSETNX', run_key(id, 'intents'), call, 'open') end
for _, name in ipairs(read) do redis.call('HDEL', inbox, name) end
if halt == '1' then redis.call('HSET', run, 'halted', 1) end
redis.call('PUBLISH', run, '')
if status == 'running' then return 1 end

redis.call('ZREM', shard .. 'leases', id)
redis.call('HSET', run, 'status', status)
if status ~= 'waiting' then
  redis.call('HSET', run, 'seal', seal, 'ended', now_ms())
  redis.call('DEL', inbox, run_key(id, 'intents'))
elseif redis.call('EXISTS', inbox) == 1 then
  enqueue(id)  -- Mail came between the runner's last look and now, and nobody else would read it.
end
return 1
