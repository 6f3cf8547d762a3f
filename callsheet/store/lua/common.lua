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

local function make_ready(id, tenant)
  redis.call('ZADD', shard .. 'ready:' .. tenant, redis.call('HGET', run_key(id), 'rank'), id)
  give_turn(tenant)
end

-- Keeps a conversation's runs in order. Returns whether this one has another before it.
local function keep_line(id, tenant, talk, was_active, active)
  local line, behind = shard .. 'line:' .. talk, shard .. 'behind:' .. tenant
  redis.call('SREM', behind, id)
  if active and not was_active then redis.call('RPUSH', line, id) end
  if not active then redis.call('LREM', line, 1, id) end
  local first = redis.call('LINDEX', line, 0)
  if first and redis.call('SREM', behind, first) == 1 then make_ready(first, tenant) end
  return first ~= id
end

-- The only place where a status changes, so the indexes always agree with it.
local function set_status(id, status)
  local run = redis.call('HMGET', run_key(id), 'tenant_key', 'status', 'talk', 'listed')
  local tenant, before, talk, listed = unpack(run)
  if before == status then return end
  redis.call('HSET', run_key(id), 'status', status)
  if before then redis.call('ZREM', shard .. 'runs:' .. tenant .. ':' .. before, id) end
  redis.call('ZADD', shard .. 'runs:' .. tenant .. ':' .. status, listed, id)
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
  local behind = talk and keep_line(id, tenant, talk, before == 'queued' or before == 'running', active)
  if status == 'queued' then
    if behind then redis.call('SADD', shard .. 'behind:' .. tenant, id) else make_ready(id, tenant) end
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

