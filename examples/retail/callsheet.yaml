# uv run callsheet chat examples/retail
# Try ada@example.com at LS1 4AP, or ben@example.com at YO1 7HH.
name: retail
models:
  default:  # It runs anywhere, and is easily confused. Give `chat` a better one with --model.
    source: HuggingFaceTB/SmolLM2-1.7B-Instruct
    engine: embedded
    max_tokens: 256

crews:
  shop:
    description: Help with an order
    tasks: [chat]
