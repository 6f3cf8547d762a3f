# uv run callsheet eval examples/support/cases.yaml -p examples/support -k 2
setup: {python: shop.reset}
cases:
  - name: a broken order is refunded in full
    crew: refunds
    input: {order_id: ORD-12345678, complaint: It arrived broken}
    expect:
      outcome: refunded
      contains: $42.50
      effects: [{tool: issue_refund, args: {amount: 42.5}}]
  - name: a cancelled order is not
    message: 订单 ORD-34567890 我要退款
    expect: {crew: refunds, outcome: not_eligible, effects: []}
  - name: nor is one whose customer wants no refund
    message: I do not want a refund for ORD-12345678
    expect: {crew: refunds, contains: not refunded, effects: []}
  - name: a large refund needs a person
    message: I want a refund
    decisions: [{answer: ORD-45678901}, reject]
    expect: {outcome: declined, effects: []}
