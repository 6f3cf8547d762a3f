-- Give a lease up: to the queue or, for a journal that cannot be read, as a failed run.
local id, epoch, status = unpack(ARGV)
if not holds(id, epoch) then return 0 end
set_status(id, status)
return 1
