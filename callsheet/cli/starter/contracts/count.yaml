agent: storekeeper
description: "How many of this item are in stock: {item}?"
inputs:
  item: {type: string, default: teapot}
outcomes:
  counted:
    output:
      in_stock: integer
    evidence:  # The answer is rejected unless the tool really returned this number.
      in_stock: check_stock.in_stock
  not_sold:
    refusal: check_stock.unknown_item
