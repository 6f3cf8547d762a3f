# If the parcel never comes, or the payment fails, the books are put right again.
tool: book_credit
args: {order_id: input.order_id, amount: context.due}
undo:
  tool: void_credit
  args: {credit_id: output.credit_id}
