# Triage can be wrong, so each reply says that nothing was paid.
agent: writer
context: [triage]
condition: "!(context.triage.kind in ['refund', 'complaint'])"
description: Choose the reply that fits the result.
outcomes:
  service:
    validation_rules: ["context.triage.kind in ['replacement', 'repair']"]
    template: >-
      We have not refunded order {order_id}. For an exchange or a repair, please contact our
      service desk, or tell us if you would rather have a refund.
      该订单未退款。换货或维修请联系售后，如需退款请告诉我们。
  question:
    validation_rules: ["context.triage.kind == 'question'"]
    template: >-
      We have not refunded order {order_id}. You can ask here about returns, delivery and
      warranty, and our service desk answers other questions.
      该订单未退款。退货、配送和保修问题可在此咨询，其他问题请联系售后。
  noted:
    validation_rules: ["context.triage.kind in ['no refund', 'praise']"]
    template: >-
      Thank you for letting us know. We have not refunded order {order_id}.
      感谢您的告知，该订单未退款。
