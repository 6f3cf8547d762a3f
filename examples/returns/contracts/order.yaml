tool: get_order
args: {order_id: input.order_id}
inputs:
  order_id: {type: string, pattern: "^ORD-[0-9]{4}$"}
  message: string
