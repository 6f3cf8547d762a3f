-- Keep a user's feedback with an ended run. It is counted unless that rating already was.
local id, feedback, rating, series = unpack(ARGV)
if not redis.call('ZSCORE', shard .. 'ended', id) then return 0 end
redis.call('HSET', run_key(id), 'feedback', feedback)
if redis.call('HSETNX', run_key(id), 'rated:' .. rating, 1) == 1 then
  redis.call('HINCRBYFLOAT', shard .. 'metrics', series, 1)
end
return 1
