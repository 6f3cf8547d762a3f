tool: issue_refund
args: {order_id: input.order_id, amount: context.due}
