agent: dispatcher
description: Find the parcel of order {order_id}.
tools: [track_parcel]
inputs:
  order_id: {type: string, pattern: "^ORD-[0-9]{8}$"}
outcomes:
  found:
    output: {place: string}
    evidence: {place: track_parcel.place}
    template: Order 订单 {order_id} — {place}
  not_found:
    refusal: track_parcel.not_found
    template: There is no parcel for order {order_id}. 没有找到该订单的包裹。
