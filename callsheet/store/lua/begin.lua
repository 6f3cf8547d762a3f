-- An executor asks to start a tool. A write's intent is given to one attempt, ever.
local id, epoch, call, attempt, max_starts = unpack(ARGV)
local intents = run_key(id, 'intents')
local intent = attempt ~= '' and redis.call('HGET', intents, call)
local halted, secrets = unpack(redis.call('HMGET', run_key(id, 'state'), 'halted', 'secrets'))
local go = secrets and {secrets} or 'go'
if intent == attempt then return go end
if not holds(id, epoch) then return 'fenced' end
if attempt ~= '' and intent ~= 'open' then return intent and 'started' or 'fenced' end
if halted == '1' then return 'halted' end
if intent then
  redis.call('HSET', intents, call, attempt)
elseif redis.call('HINCRBY', intents, 'starts:' .. call, 1) > tonumber(max_starts) then
  redis.call('HDEL', intents, 'starts:' .. call)
  return 'spent'
end
return go
