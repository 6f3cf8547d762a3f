name: research
models:
  default:
    source: HuggingFaceTB/SmolLM2-360M-Instruct
    max_tokens: 200
toolsets:
  almanac:
    command: [python, almanac.py]
    trust_annotations: true
tools:
  look_up:
    requires: [args.moon == input.moon]
crews:
  research:
    description: Finds out who discovered a moon, and when.
    process: hierarchical
    manager_agent: editor
    tasks: [brief]
