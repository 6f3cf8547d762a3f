agent: clerk
context: []
condition: previous.kind in ['refund', 'complaint']
description: "Refund order {order_id}. The customer says: {complaint}"
inputs:
  order_id: {type: string, pattern: "^ORD-[0-9]{8}$"}
  complaint: {type: string, maxLength: 2000}
outcomes:
  refunded:
    output:
      refund_id: string
      refund_amount: number
    evidence:
      refund_id: issue_refund.refund_id
      refund_amount: issue_refund.amount
  already_refunded:
    output:
      refund_id: string
    evidence:
      refund_id: get_order.refund_id
  not_eligible:
    output:
      status: string
    evidence:
      status: get_order.status
    validation_rules:
      - status != 'delivered'
  not_found:
    refusal: get_order.not_found
  refunded_meanwhile:
    description: Another request was paid first.
    refusal: issue_refund.already_done
  declined:
    description: A person did not approve it.
    refusal: issue_refund.rejected
  called_off:
    refusal: issue_refund.not_confirmed
