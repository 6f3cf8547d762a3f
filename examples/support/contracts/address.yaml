agent: dispatcher
description: "Send order {order_id} to this address: {address}"
inputs:
  order_id: {type: string, pattern: "^ORD-[0-9]{8}$"}
  address: {type: string, minLength: 5, maxLength: 200}
outcomes:
  changed:
    output: {address: string}
    evidence: {address: change_address.address}
    template: "Order {order_id} now goes to 新地址: {address}"
  too_late:
    output: {status: string}
    evidence: {status: get_order.status}
    validation_rules: ["status != 'packed'"]
    template: Order {order_id} is {status}, so its address cannot be changed. 该订单已无法修改地址。
  not_found:
    refusal: get_order.not_found
    template: Order {order_id} was not found. 没有找到该订单。
  called_off:
    refusal: change_address.not_confirmed
    template: We have not changed the address of order {order_id}. 地址未修改。
