-- Some fields of a run, whatever its format.
return redis.call('HMGET', run_key(ARGV[1]), unpack(ARGV, 2))
