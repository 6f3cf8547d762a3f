-- A run's journal from a position on, with its large values, inbox and status, as of one moment.
local id = ARGV[1]
local records = redis.call('LRANGE', run_key(id, 'journal'), ARGV[2], -1)
local values = {}
for _, record in ipairs(records) do
  for ref in string.gmatch(string.match(record, ',"refs":(%b{})}$') or '', '"(%x+)"[,}]') do
    values[#values + 1] = ref
    values[#values + 1] = redis.call('HGET', run_key(id, 'values'), ref) or ''
  end
end
return {records, values, redis.call('HGETALL', run_key(id, 'inbox')), redis.call('HGETALL', run_key(id))}
