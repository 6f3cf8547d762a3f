-- Mark a holder's reservation as done, or release it. A key that is done is freed only by an undo.
local key = redis.call('HMGET', KEYS[1], 'state', 'holder')
if (key[1] ~= 'reserved' and ARGV[2] ~= 'free') or key[2] ~= ARGV[1] then return 0 end
if ARGV[2] == '1' then redis.call('HSET', KEYS[1], 'state', 'done') else redis.call('DEL', KEYS[1]) end
return 1
