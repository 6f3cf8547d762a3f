# Every amount and id is filled in from the refund task's verified fields, and the wording is
# fixed, because a small model that writes freely will promise a refund that it cannot give.
# The rules leave one outcome, so no model is asked.
agent: writer
context: [refund]
condition: "has(context.refund) && !input.complaint.matches('[一-龥]')"
description: Choose the reply that fits the result.
outcomes:
  refunded:
    validation_rules: ["context.refund.outcome == 'refunded'"]
    template: >
      We are sorry that your order let you down.
      We have refunded ${context.refund.refund_amount:.2f} for order {order_id}.
      Your reference is {context.refund.refund_id}.
  already_refunded:
    validation_rules: ["context.refund.outcome in ['already_refunded', 'refunded_meanwhile']"]
    template: >
      We are sorry for the trouble.
      Order {order_id} was already refunded, so we have not paid it again.
  not_eligible:
    validation_rules: ["context.refund.outcome == 'not_eligible'"]
    template: >
      We are sorry for the trouble.
      Order {order_id} is {context.refund.status}, so we cannot refund it.
  not_found:
    validation_rules: ["context.refund.outcome == 'not_found'"]
    template: Thank you for getting in touch. Order {order_id} was not found. Please check the number.
  declined:
    validation_rules: ["context.refund.outcome == 'declined'"]
    template: >
      We are sorry for the trouble. We have looked at order {order_id}, and cannot refund it.
  called_off:
    validation_rules: ["context.refund.outcome == 'called_off'"]
    template: We have not refunded order {order_id}. What would you like us to do?
