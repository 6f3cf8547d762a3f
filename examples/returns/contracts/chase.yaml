tool: open_ticket
args: {order_id: input.order_id, text: error.message}
