-- Go on with an event that has very many waits. Returns whether any event still has some.
deliver_next()
return redis.call('EXISTS', shard .. 'deliveries')
