-- Extend the leases that are still ours. Returns the lost runs, and those with unread messages.
local expiry, lost, unread = now_ms() + tonumber(ARGV[1]), {}, {}
for i = 2, #ARGV, 2 do
  local id = ARGV[i]
  if holds(id, ARGV[i + 1]) then
    redis.call('ZADD', own .. 'leases', expiry, id)
    if redis.call('EXISTS', run_key(id, 'inbox')) == 1 then unread[#unread + 1] = id end
  else
    lost[#lost + 1] = id
  end
end
return {lost, unread}
