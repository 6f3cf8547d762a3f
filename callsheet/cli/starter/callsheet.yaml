models:
  default:
    source: HuggingFaceTB/SmolLM2-360M-Instruct  # small enough for any laptop; downloaded once
    # Or use any OpenAI-compatible server, in place of `source`:
    # url: http://127.0.0.1:8001/v1
    # name: my-model
    # api_key_env: MY_KEY
crews:
  stock:
    tasks: [count]
