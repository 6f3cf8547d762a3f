-- Put in front of every script. For scripts about runs, KEYS[1] is the prefix of their shard.
-- Events stay opaque here, and every script is safe to run again after a lost reply.
local shard = KEYS[1]

local function run_key(id, part)
  return shard .. 'run:' .. id .. (part and ':' .. part or '')
end

local function now_ms()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

local function holds(id, epoch)
  local run = redis.call('HMGET', run_key(id), 'epoch', 'status')
  return run[1] == epoch and run[2] == 'running'
end

local function give_turn(tenant)
  if redis.call('EXISTS', shard .. 'ready:' .. tenant) == 0 then return end
  local turn = redis.call('GET', shard .. 'turn') or 0
  if redis.call('ZADD', shard .. 'turns', 'NX', turn, tenant) == 1 then
    redis.call('PUBLISH', shard .. 'work', '')
  end
end

-- The only place where a status changes, so the indexes always agree with it.
local function set_status(id, status)
  local run = redis.call('HMGET', run_key(id), 'tenant_key', 'rank', 'status')
  local tenant, before = run[1], run[3]
  if before == status then return end
  redis.call('HSET', run_key(id), 'status', status)
  if before == 'queued' then
    redis.call('ZREM', shard .. 'ready:' .. tenant, id)
  elseif before == 'running' then
    redis.call('ZREM', shard .. 'leases', id)
    redis.call('SREM', shard .. 'running:' .. tenant, id)
    give_turn(tenant)  -- It may have been at its limit.
  elseif before == 'waiting' then
    redis.call('ZREM', shard .. 'waiting', id)
  elseif before then
    redis.call('ZREM', shard .. 'ended', id)
  end
  local active = status == 'queued' or status == 'running'
  redis.call(active and 'SADD' or 'SREM', shard .. 'active', id)
  if status == 'queued' then
    redis.call('ZADD', shard .. 'ready:' .. tenant, run[2], id)
    give_turn(tenant)
  elseif status == 'running' then
    redis.call('SADD', shard .. 'running:' .. tenant, id)
  else
    if status == 'waiting' then
      redis.call('ZADD', shard .. 'waiting', '+inf', id)
    else
      redis.call('ZADD', shard .. 'ended', now_ms(), id)
    end
    redis.call('PUBLISH', shard .. 'settled', id)
  end
end

local function lease(id, milliseconds)
  set_status(id, 'running')
  redis.call('ZADD', shard .. 'leases', now_ms() + milliseconds, id)
  return redis.call('HINCRBY', run_key(id), 'epoch', 1)
end

-- Reads a counted list from ARGV, and returns it with the position after it.
local function take(at)
  local items = {}
  for i = 1, tonumber(ARGV[at]) do items[i] = ARGV[at + i] end
  return items, at + #items + 1
end

local function store_values(id, pairs_)
  for i = 1, #pairs_, 2 do redis.call('HSETNX', run_key(id, 'values'), pairs_[i], pairs_[i + 1]) end
end

