tool: get_refund
args: {refund_id: input.refund_id}
