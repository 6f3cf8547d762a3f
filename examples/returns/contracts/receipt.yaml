python: steps.receipt
args: {refund: context.refund, settled: has(context.settled)}
