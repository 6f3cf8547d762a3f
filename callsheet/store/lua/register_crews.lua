-- Add a project's crews to those of the store, which begin as `earlier`.
-- If it is not `named` and has none in common with them, return those instead.
local earlier, at = take(2)
for _, crew in ipairs(earlier) do redis.call('SADD', KEYS[1], crew) end
local ours = ARGV[1] == '1' or redis.call('EXISTS', KEYS[1]) == 0
for i = at, #ARGV do ours = ours or redis.call('SISMEMBER', KEYS[1], ARGV[i]) == 1 end
if not ours then return redis.call('SMEMBERS', KEYS[1]) end
for i = at, #ARGV do redis.call('SADD', KEYS[1], ARGV[i]) end
return {}
