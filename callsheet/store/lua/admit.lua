-- May a try of a tool start? 0 is yes, -1 is that its breaker is open, and more is ms to wait.
local ticket, most, gap, hold = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3]), tonumber(ARGV[4])
local tool = redis.call('HMGET', KEYS[1], 'open_until', 'probe', 'next_at')
if not tool[1] and most == 0 and gap == 0 then return 0 end
local now, slots = now_ms(), KEYS[1] .. ':slots'
if tool[2] == ticket or redis.call('ZSCORE', slots, ticket) then return 0 end
if tool[1] and now < tonumber(tool[1]) then return -1 end
redis.call('ZREMRANGEBYSCORE', slots, '-inf', now)
if most > 0 and redis.call('ZCARD', slots) >= most then return 20 end
local next_at = tonumber(tool[3] or 0)
if gap > 0 and next_at >= now + 1 then return math.ceil(next_at - now) end
if gap > 0 then redis.call('HSET', KEYS[1], 'next_at', string.format('%.3f', math.max(next_at, now) + gap)) end
if most > 0 then redis.call('ZADD', slots, now + hold, ticket) end
-- This try is the one probe. If it never reports, another is let through after it.
if tool[1] then redis.call('HSET', KEYS[1], 'probe', ticket, 'open_until', now + hold) end
return 0
