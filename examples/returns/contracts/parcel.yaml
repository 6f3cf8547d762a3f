wait_for: {event: parcel_returned, key: input.order_id, seconds: 604800}
output:
  skus: {type: array, items: {type: string}}
