-- Keep a runner's report for a while, and return those of the others that have not run out.
-- With no report, only read. A runner that dies thus gives its places up by saying nothing.
local name, report, milliseconds = unpack(ARGV)
local now, others = now_ms(), {}
local stored = redis.call('HGETALL', KEYS[1])
for i = 1, #stored, 2 do
  local expires, said = string.match(stored[i + 1], '^(%d+) (.*)$')
  if tonumber(expires) <= now then
    redis.call('HDEL', KEYS[1], stored[i])
  elseif stored[i] ~= name then
    others[#others + 1] = stored[i]
    others[#others + 1] = said
  end
end
if report ~= '' then
  redis.call('HSET', KEYS[1], name, string.format('%d %s', now + milliseconds, report))
  redis.call('PEXPIRE', KEYS[1], milliseconds)
end
return others
