# An item that cannot go back on the shelf does not hold up the refund.
tool: restock
for_each: context.parcel.skus
args: {order_id: input.order_id, sku: item}
on_error: skip
