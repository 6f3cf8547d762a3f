-- Remove an ended run that is safe in the archive, unless it has been resumed since.
local id, length = ARGV[1], tonumber(ARGV[2])
if not redis.call('ZSCORE', shard .. 'ended', id) then return 0 end
if redis.call('LLEN', run_key(id, 'journal')) ~= length then return 0 end
local run = redis.call('HMGET', run_key(id), 'tenant_key', 'user_key', 'once', 'status', 'crew')
local listed = 'runs:' .. run[1]
for _, index in ipairs({'ended', 'outbox', 'runs', listed, listed .. ':inbox', listed .. ':' .. run[4], listed .. ':crew:' .. run[5], 'owned:' .. run[2]}) do
  redis.call('ZREM', shard .. index, id)
end
local cursor = '0'
repeat  -- Its notices. The outbox is empty unless the webhook is down.
  local page = redis.call('ZSCAN', shard .. 'outbox', cursor, 'MATCH', '{"run_id":"' .. id .. '"*', 'COUNT', 1000)
  for i = 1, #page[2], 2 do redis.call('ZREM', shard .. 'outbox', page[2][i]) end
  cursor = page[1]
until cursor == '0'
local keys = answers_of(id)
if run[3] then keys[run[3]] = true end
for once in pairs(keys) do
  redis.call('HDEL', shard .. 'requests', once)
  for _, bit in ipairs(bits_of(once)) do redis.call('SETBIT', shard .. 'archived', bit, 1) end
end
local talk = redis.call('HGET', run_key(id), 'talk')
if talk then
  local runs = shard .. 'thread:' .. talk .. ':runs'
  redis.call('ZREM', runs, id)
  -- One whose journal broke while it waited has added no last segment.
  if redis.call('SREM', shard .. 'thread:' .. talk .. ':waiting', id) == 1 then extend_thread(talk, run[2], {}) end
  if redis.call('EXISTS', runs) == 0 then redis.call('ZREM', shard .. 'threads:' .. run[2], talk) end
end
for _, part in ipairs({'journal', 'values', 'inbox', 'intents'}) do redis.call('DEL', run_key(id, part)) end
redis.call('DEL', run_key(id), shard .. 'run:' .. id)
return 1
