python: steps.amount_due
args: {order: context.order, reason: context.reason.reason}
