-- Add segments to a conversation's thread. Lines of the ledger that come twice count once.
extend_thread(ARGV[1], ARGV[2], (take(3)))
