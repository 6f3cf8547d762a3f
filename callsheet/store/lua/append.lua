-- Append records under an epoch, with all that they imply. Returns 0 if the run is not ours.
local id, epoch, length, head, status, seal, halt, progress, wake, asks, webhook, messages, routed, pause, tokens, for_index = unpack(ARGV, 1, 16)
local records, segments, notices, values, intents, read, measures, signs, at
records, at = take(17)
segments, at = take(at)
notices, at = take(at)
values, at = take(at)
intents, at = take(at)
read, at = take(at)
measures, at = take(at)
signs = take(at)
local run, journal, inbox = run_key(id, 'state'), run_key(id, 'journal'), run_key(id, 'inbox')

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
if tokens ~= '0' then
  local today = shard .. 'tokens:' .. redis.call('HGET', run, 'tenant_key')
  redis.call('INCRBY', today, tokens)
  redis.call('PEXPIRE', today, DAY - now_ms() % DAY)
end
if routed ~= '' then
  local tenant, router, listed = unpack(redis.call('HMGET', run, 'tenant_key', 'crew', 'listed'))
  redis.call('HSET', run, 'crew', routed)
  redis.call('ZREM', shard .. 'runs:' .. tenant .. ':crew:' .. router, id)
  redis.call('ZADD', shard .. 'runs:' .. tenant .. ':crew:' .. routed, listed, id)
end
for i = 1, #signs, 3 do
  local crew, reason, freezes = unpack(signs, i, i + 2)
  local failures = crew .. ' failures'
  if reason == 'sound' then
    redis.call('HDEL', shard .. 'streaks', crew, failures)
  elseif reason == 'security' or redis.call('HINCRBY', shard .. 'streaks', reason == 'failures' and failures or crew, 1) == 3 then
    local alert = cjson.encode({at = now_ms() / 1000, crew = crew, reason = reason, run_id = id})
    redis.call('LPUSH', shard .. 'alerts', alert)
    redis.call('LTRIM', shard .. 'alerts', 0, 99)
    redis.call('HINCRBYFLOAT', shard .. 'metrics', cjson.encode({'alerts', crew, reason}), 1)
    if freezes == '1' then redis.call('HSETNX', shard .. 'frozen', crew, reason) end
    if webhook == '1' then redis.call('ZADD', shard .. 'outbox', now_ms(), alert) end
  end
end
for _, notice in ipairs(notices) do redis.call('ZADD', shard .. 'outbox', now_ms(), notice) end
if asks ~= '' then
  local tenant, listed = unpack(redis.call('HMGET', run, 'tenant_key', 'listed'))
  local any = asks ~= '{}'
  redis.call('HSET', run, 'asks', any and 1 or 0, 'asking', asks, 'asked_at', length + #records)
  for _, index in ipairs({shard .. 'runs:inbox', shard .. 'runs:' .. tenant .. ':inbox'}) do
    if any then redis.call('ZADD', index, listed, id) else redis.call('ZREM', index, id) end
  end
end
if halt ~= '' then redis.call('HSET', run, 'halted', halt) end
if progress == '1' then redis.call('HDEL', run, 'losses') end
redis.call('PUBLISH', shard .. 'run:' .. id, '')
if #segments > 0 then
  local talk, user, listed = unpack(redis.call('HMGET', run, 'talk', 'user_key', 'listed'))
  local thread = shard .. 'thread:' .. talk
  redis.call(status == 'waiting' and 'SADD' or 'SREM', thread .. ':waiting', id)
  extend_thread(talk, user, segments)
  redis.call('HSET', run, 'messages', messages)
  -- A yes goes to the last of these, so their order must not rest on the gateways' clocks.
  local latest = redis.call('ZRANGE', thread .. ':runs', -1, -1, 'WITHSCORES')[2] or 0
  redis.call('ZADD', thread .. ':runs', 'NX', math.max(listed, latest + 1), id)
  if user ~= '' then redis.call('ZADD', shard .. 'threads:' .. user, now_ms(), talk) end
  if status ~= 'running' then adopt_line(talk) end
end
if status == 'running' then
  if routed ~= '' or asks ~= '' or #intents > 0 or #read > 0 then note_change(id) end
  return 1
end

set_status(id, status)
if for_index == '' then
  redis.call('HDEL', shard .. 'index:records', id)
else
  redis.call('HSET', shard .. 'index:records', id, for_index)
  if status == 'waiting' then note_change(id, true) end
end
if status ~= 'waiting' then
  redis.call('HSET', run, 'seal', seal)
  redis.call('HDEL', run, 'halted')
  redis.call('DEL', inbox, run_key(id, 'intents'))
  return 1
end
-- A runner whose clock is behind ours would be given the run again at once, over and over.
if wake ~= '' and tonumber(wake) <= now_ms() then wake = string.format('%d', now_ms() + pause) end
if redis.call('EXISTS', inbox) == 1 then
  set_status(id, 'queued')  -- A message came after the runner's last look, and nobody else would read it.
elseif redis.call('HEXISTS', run, 'deps') == 1 then
  redis.call('HSET', run, 'wake', wake)  -- No service may wake it.
elseif wake ~= '' then
  redis.call('ZADD', own .. 'waiting', wake, id)
end
return 1
