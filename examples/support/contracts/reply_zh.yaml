agent: writer
context: [refund]
condition: has(context.refund) && input.complaint.matches('[一-龥]')
description: Choose the reply that fits the result.
outcomes:
  refunded:
    validation_rules: ["context.refund.outcome == 'refunded'"]
    template: 非常抱歉。订单 {order_id} 已退款 ${context.refund.refund_amount:.2f}，退款编号 {context.refund.refund_id}。
  already_refunded:
    validation_rules: ["context.refund.outcome in ['already_refunded', 'refunded_meanwhile']"]
    template: 订单 {order_id} 此前已经退款，不会重复退款。
  not_refunded:
    validation_rules: ["context.refund.outcome in ['not_eligible', 'declined']"]
    template: 非常抱歉，订单 {order_id} 无法退款。
  not_found:
    validation_rules: ["context.refund.outcome == 'not_found'"]
    template: 没有找到订单 {order_id}，请核对订单号。
  called_off:
    validation_rules: ["context.refund.outcome == 'called_off'"]
    template: 订单 {order_id} 未退款。请问还需要什么帮助？
