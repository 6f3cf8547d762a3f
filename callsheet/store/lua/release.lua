-- Give a lease up: to the queue, to that of a newer format or, for a broken journal, as a failed run.
local id, epoch, status, format = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
if not holds(id, epoch) then return 0 end
if format > FORMAT then
  redis.call('HDEL', run_key(id), 'losses')
  requeue(id, format)
else
  set_status(id, status)
end
return 1
