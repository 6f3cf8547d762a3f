-- Append records under an epoch, with all that they imply. Returns 0 if the run is not ours.
local id, epoch, length, head, status, seal, halt, progress, wake, announce = unpack(ARGV, 1, 10)
local records, values, intents, read, measures, at
records, at = take(11)
values, at = take(at)
intents, at = take(at)
read, at = take(at)
measures = take(at)
local run, journal, inbox = run_key(id), run_key(id, 'journal'), run_key(id, 'inbox')

-- After a failover two runners can have one epoch, so the chain's head is compared as well.
if not (holds(id, epoch) and string.sub(redis.call('LINDEX', journal, -1), 1, #head) == head) then
  -- Our own append, whose reply was lost? The last record's hash covers all before it.
  return #records > 0 and redis.call('LINDEX', journal, length + #records - 1) == records[#records] and 1 or 0
end
for _, record in ipairs(records) do redis.call('RPUSH', journal, record) end
store_values(id, values)
for _, call in ipairs(intents) do redis.call('HSET', run_key(id, 'intents'), call, 'open') end
for _, name in ipairs(read) do redis.call('HDEL', inbox, name) end
for i = 1, #measures, 2 do redis.call('HINCRBYFLOAT', shard .. 'metrics', measures[i], measures[i + 1]) end
if halt == '1' then redis.call('HSET', run, 'halted', 1) end
if progress == '1' then redis.call('HDEL', run, 'losses') end
redis.call('PUBLISH', run, '')
if status == 'running' then return 1 end

set_status(id, status)
if status ~= 'waiting' then
  redis.call('HSET', run, 'seal', seal)
  redis.call('HDEL', run, 'halted')
  redis.call('DEL', inbox, run_key(id, 'intents'))
  return 1
end
if announce == '1' then redis.call('ZADD', shard .. 'outbox', now_ms(), id) end
if redis.call('EXISTS', inbox) == 1 then
  set_status(id, 'queued')  -- Mail came after the runner's last look, and nobody else would read it.
elseif wake ~= '' then
  redis.call('ZADD', shard .. 'waiting', wake, id)
end
return 1
