# If the parcel never comes, or the payment fails, the books are put right again.
# Once an item is back on the shelf, which has no undo, a person is asked first.
tool: book_credit
args: {order_id: input.order_id, amount: context.due}
undo:
  tool: void_credit
  args: {credit_id: output.credit_id}
