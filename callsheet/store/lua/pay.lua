-- Note a call's payment, and list the others. Drop the old ones, and the oldest of too many.
local holder, payment, now, seconds, most = unpack(ARGV)
local all, others, oldest, oldest_at = redis.call('HGETALL', KEYS[1]), {}, nil, math.huge
for i = 1, #all, 2 do
  local at, theirs = string.match(all[i + 1], '^(%S+) (.*)$')
  if now - at >= tonumber(seconds) then
    redis.call('HDEL', KEYS[1], all[i])
  elseif all[i] ~= holder then
    others[#others + 1] = theirs
    if tonumber(at) < oldest_at then oldest, oldest_at = all[i], tonumber(at) end
  end
end
if #others >= tonumber(most) then redis.call('HDEL', KEYS[1], oldest) end
redis.call('HSET', KEYS[1], holder, now .. ' ' .. payment)
redis.call('EXPIRE', KEYS[1], seconds)
return others
