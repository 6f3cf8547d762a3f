tool: count_refunds
args: {until: scheduled_at}
