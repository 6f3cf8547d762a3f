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

local function enqueue(id)
  local run = redis.call('HMGET', run_key(id), 'tenant_key', 'rank')
  redis.call('HSET', run_key(id), 'status', 'queued')
  redis.call('ZADD', shard .. 'ready:' .. run[1], run[2], id)
  redis.call('ZADD', shard .. 'turns', 'NX', redis.call('GET', shard .. 'turn') or 0, run[1])
  redis.call('PUBLISH', shard .. 'work', '')
end

local function lease(id, milliseconds)
  redis.call('ZADD', shard .. 'leases', now_ms() + milliseconds, id)
  redis.call('HSET', run_key(id), 'status', 'running')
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

