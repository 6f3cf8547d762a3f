"""Runs under vLLM's Python, without Callsheet: a model's facts, and vLLM's verdict on requests."""

import json
import runpy
import sys
from types import SimpleNamespace

from vllm.config import StructuredOutputsConfig
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.parser.harmony import _adjust_output_format
from vllm.tokenizers import get_tokenizer, mistral
from vllm.utils.mistral import is_mistral_tokenizer

examine = runpy.run_path(sys.argv[1])["examine"]


def check(source, outputs, body):
    tokenizer, request = get_tokenizer(source), ChatCompletionRequest(**body)
    if outputs.get("reasoning_parser") == "openai_gptoss":
        request = _adjust_output_format(request)
    sampling = request.to_sampling_params(100, {})
    model, config = SimpleNamespace(is_diffusion=False), StructuredOutputsConfig(**outputs)
    sampling._validate_structured_outputs(model, config, tokenizer)
    if is_mistral_tokenizer(tokenizer):
        mistral.validate_request_params(request)
    given = {"tools": body.get("tools"), **body.get("chat_template_kwargs", {})}
    tokens = tokenizer.apply_chat_template(body["messages"], tokenize=True, **given)
    return tokenizer.decode(tokens if isinstance(tokens, list) else tokens["input_ids"])


for line in sys.stdin:
    name, *arguments = json.loads(line)
    try:
        reply = {"examine": examine, "check": check}[name](*arguments)
    except Exception as error:
        reply = f"Refused: {error!r}"
    print("REPLY", json.dumps(reply), flush=True)
