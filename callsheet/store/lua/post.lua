-- Put a message into a run's inbox, once per name, and wake the run. Returns 0 if it cannot go in.
-- With `length` and `messages`, it goes in only if the run is as its sender saw it. Of a run that
-- is at work, only what it asks of people has to be.
-- `once` and `request` are of the submission that it came as, so that a repeat of that finds the run.
local id, name, message, kind = unpack(ARGV, 1, 4)
local fields, at = take(5)
local length, messages, once, request = unpack(ARGV, at)
local inbox, status = run_key(id, 'inbox'), redis.call('HGET', run_key(id), 'status')
if redis.call('HGET', inbox, name) == message then  -- Perhaps from a second sender.
  note_answer(id, once, request, fields)
  return 1
end
if length then
  local changed_at = status == 'running' and kind ~= 'resume' and redis.call('HGET', run_key(id), 'asked_at')
  if tonumber(changed_at or redis.call('LLEN', run_key(id, 'journal'))) > tonumber(length)
    or redis.call('HLEN', inbox) ~= tonumber(messages) or redis.call('HEXISTS', inbox, name) == 1 then return 0 end
end
local active = status == 'queued' or status == 'running'
if not (status and (active or status == 'waiting' or kind == 'resume')) then return 0 end
adopt(id, true)
redis.call('HSETNX', inbox, name, message)
note_answer(id, once, request, fields)
if kind == 'halt' then redis.call('HSETNX', run_key(id), 'halted', 1) end
if not active then
  set_status(id, 'queued')
elseif kind ~= 'quiet' then
  redis.call('PUBLISH', shard .. 'mail', id)
end
return 1
