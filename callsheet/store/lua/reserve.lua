-- Reserve a business key for a call. Returns its state and holder, whoever that is.
if redis.call('EXISTS', KEYS[1]) == 0 then
  redis.call('HSET', KEYS[1], 'state', 'reserved', 'holder', ARGV[1])
end
return redis.call('HMGET', KEYS[1], 'state', 'holder')
