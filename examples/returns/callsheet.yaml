name: returns
models:
  default:
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    engine: embedded
    max_tokens: 64

# To be told of each run's end, and of refunds that need approval:
# webhook: {url: "https://example.com/callsheet", secret_env: WEBHOOK_SECRET, events: [run.ended]}

crews:
  returns:
    description: Take an order back
    tasks: [order, reason, due, credit, parcel, restock, refund, settled, receipt]
  bank_check:
    tasks: [pause, bank_status]
  daily_report:
    tasks: [report]
    schedule: {cron: 30 7 * * mon-fri, timezone: Europe/Berlin}
