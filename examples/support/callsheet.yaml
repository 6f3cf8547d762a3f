name: support
models:
  default:
    source: HuggingFaceTB/SmolLM2-360M-Instruct
    engine: embedded
    max_tokens: 256
crews:
  refunds:
    tasks: [refund, reply]
