# The writer words the apology. What was decided, with every amount and id, is filled in from
# the refund task's verified fields. Where nothing was paid, it picks from approved openings,
# because a small model that writes freely will promise a refund that it cannot give.
agent: writer
context: [refund]
condition: "has(context.refund) && !input.complaint.matches('[一-龥]')"
description: |
  A customer wrote: "{complaint}"
  Write one sentence that says how sorry we are to hear it.
outcomes:
  refunded:
    output:
      apology:
        type: string
        pattern: "^(I am|We are) (so |very )?sorry [A-Za-z ,']{5,160}\\.$"
    validation_rules: ["context.refund.outcome == 'refunded'"]
    template: >
      {apology} We have refunded ${context.refund.refund_amount:.2f} for order {order_id}.
      Your reference is {context.refund.refund_id}.
  already_refunded:
    output: &approved
      apology:
        enum:
          - We are sorry that your order let you down.
          - We are sorry for the trouble.
          - Thank you for getting in touch.
    validation_rules: ["context.refund.outcome in ['already_refunded', 'refunded_meanwhile']"]
    template: "{apology} Order {order_id} was already refunded, so we have not paid it again."
  not_eligible:
    output: *approved
    validation_rules: ["context.refund.outcome == 'not_eligible'"]
    template: "{apology} Order {order_id} is {context.refund.status}, so we cannot refund it."
  not_found:
    output: *approved
    validation_rules: ["context.refund.outcome == 'not_found'"]
    template: "{apology} Order {order_id} was not found. Please check the number."
  declined:
    output: *approved
    validation_rules: ["context.refund.outcome == 'declined'"]
    template: "{apology} We have looked at order {order_id}, and cannot refund it."
