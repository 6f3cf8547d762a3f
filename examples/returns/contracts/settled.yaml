crew: bank_check
args: {refund_id: context.refund.refund_id}
until: output.status == 'settled'
max_rounds: 5
on_error: {task: chase}
