-- Whether a runner of any release holds a run.
return is_leased(queue_for(format_of(ARGV[1])), ARGV[1]) and 1 or 0
