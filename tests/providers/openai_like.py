"""OpenAI's Responses API, and the providers whose APIs are like its chat completions."""

import copy
import json

from tests.providers.sdk_types import fault
from tests.providers.server import require, sse


class Api:
    base, stream_type, keep_alive = "/v1", "text/event-stream", b": more\n\n"

    def error(self, message):
        return {"error": {"message": message, "type": "invalid_request_error"}}


def typed(body, whole, streamed):
    wrong = fault(body, streamed if body.get("stream") else whole)
    require(not wrong, wrong)


class Responses(Api):
    name, path = "gpt-6-luna", "/v1/responses"

    def check(self, request, body, issued):
        from openai.types.responses import response_create_params as types

        require(
            request.path == self.path,
            "Unsupported parameter: 'max_tokens' is not supported with this model. "
            "Use 'max_completion_tokens' instead."
            if "max_tokens" in body
            else "Function tools with reasoning_effort are not supported for this model in "
            "/v1/chat/completions. Please use /v1/responses instead.",
        )
        typed(body, types.ResponseCreateParamsNonStreaming, types.ResponseCreateParamsStreaming)
        require("temperature" not in body, "Unsupported parameter: 'temperature'.")
        items = body["input"]
        for before, item in zip([{}, *items], items, strict=False):
            if item.get("type") == "reasoning":
                require(item.get("encrypted_content"), "Items are not persisted without `store`.")
                require(item["encrypted_content"] in issued, "The encrypted content is not valid.")
            if item.get("type") == "function_call" and item.get("id"):
                require(
                    before.get("type") == "reasoning", "It lacks its required 'reasoning' item."
                )
        calls, results = (
            [each["call_id"] for each in items if each.get("type") == kind]
            for kind in ("function_call", "function_call_output")
        )
        require(calls == results, "No tool output found for function call.")
        self.encrypts = "reasoning.encrypted_content" in body.get("include", ())
        return len(results)

    def whole(self, turn):
        step, n = turn.step, turn.number
        thought = {"type": "reasoning", "id": f"rs_{n}", "summary": []}
        thought |= {"encrypted_content": turn.signature} if self.encrypts else {}
        text = {"type": "output_text", "text": step.text, "annotations": []}
        said = {"type": "message", "id": f"msg_{n}", "role": "assistant", "content": [text]}
        call = {"type": "function_call", "id": f"fc_{n}", "call_id": turn.id, "name": step.tool}
        call["arguments"] = json.dumps(step.args)
        return {
            "id": f"resp_{n}",
            "object": "response",
            "created_at": 1,
            "model": self.name,
            "status": "incomplete" if step.cut_off else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if step.cut_off else None,
            "output": [thought, (call if step.tool else said) | {"status": "completed"}],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": {
                "input_tokens": 1000,
                "output_tokens": 50,
                "total_tokens": 1050,
                "input_tokens_details": {"cached_tokens": 600},
                "output_tokens_details": {"reasoning_tokens": 10},
            },
        }

    def events(self, turn):
        whole = self.whole(turn)
        begun = whole | {"status": "in_progress", "output": [], "usage": None}
        events = [{"type": "response.created", "response": begun | {"incomplete_details": None}}]
        for at, item in enumerate(whole["output"]):
            empty = {k: type(v)() for k, v in item.items() if k in ("content", "arguments")}
            place = {"output_index": at, "item_id": item["id"], "content_index": 0}
            events.append({"type": "response.output_item.added", "item": item | empty, **place})
            if "arguments" in item:
                kind = "response.function_call_arguments.delta"
                events.append({"type": kind, "delta": item["arguments"], **place})
            for text in turn.sentences if "content" in item else ():
                kind = "response.output_text.delta"
                events.append({"type": kind, "delta": text, "logprobs": [], **place})
            events.append({"type": "response.output_item.done", "item": item, **place})
        events.append({"type": f"response.{whole['status']}", "response": whole})
        return sse(*(each | {"sequence_number": n} for n, each in enumerate(events)))


class Azure(Responses):
    base, path = "", "/openai/v1/responses"


class Chat(Api):
    path, extensions = "/v1/chat/completions", ()

    def check(self, request, body, issued):
        require(request.path == self.path, f"Unknown path {request.path}.")
        self.check_types(self._without_extensions(copy.deepcopy(body)))
        said = [each for each in body["messages"] if each.get("tool_calls")]
        results = [each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"]
        calls = [call["id"] for each in said for call in each["tool_calls"]]
        require(calls == results, "Each call must be followed by its result.")
        for each in body["messages"]:
            parts = each["content"] if each["role"] == "tool" else ""
            require(isinstance(parts, str) or all(p["type"] == "text" for p in parts), "Text only.")
        for message in said:
            self.check_reasoning(message, issued)
        return len(results)

    def _without_extensions(self, value):
        if isinstance(value, list):
            return list(map(self._without_extensions, value))
        if not isinstance(value, dict):
            return value
        return {
            k: self._without_extensions(v) for k, v in value.items() if k not in self.extensions
        }

    def check_types(self, body):
        from openai.types.chat import completion_create_params as types

        typed(body, types.CompletionCreateParamsNonStreaming, types.CompletionCreateParamsStreaming)

    def check_reasoning(self, message, issued):
        pass

    def message(self, turn):
        function = {"name": turn.step.tool, "arguments": json.dumps(turn.step.args)}
        call = {"id": turn.id, "type": "function", "function": function}
        made = {"tool_calls": [call]} if turn.step.tool else {}
        return {"role": "assistant", "content": turn.step.text or None, **made}

    def whole(self, turn):
        reason = "length" if turn.step.cut_off else "tool_calls" if turn.step.tool else "stop"
        usage = {"prompt_tokens": 1000, "completion_tokens": 50, "total_tokens": 1050}
        return {
            "id": "c1",
            "object": "chat.completion",
            "created": 1,
            "model": self.name,
            "provider": "Any",
            "choices": [{"index": 0, "message": self.message(turn), "finish_reason": reason}],
            "usage": usage | {"prompt_tokens_details": {"cached_tokens": 600}},
        }

    def events(self, turn):
        whole = self.whole(turn) | {"object": "chat.completion.chunk"}
        (choice,), usage = whole.pop("choices"), whole.pop("usage")
        message = choice["message"]
        calls = [each | {"index": 0} for each in message.pop("tool_calls", ())]
        thinking = message["content"][:1] if isinstance(message["content"], list) else None
        deltas = [message | {"content": thinking}, *({"content": t} for t in turn.sentences)]
        deltas += [{"tool_calls": calls}] * bool(calls)
        chunks = [{"choices": [{"index": 0, "delta": d, "finish_reason": None}]} for d in deltas]
        end = {"index": 0, "delta": {}, "finish_reason": choice["finish_reason"]}
        chunks.append({"choices": [end], "usage": usage, "x_groq": {"id": "r", "usage": usage}})
        return [*sse(*(whole | each for each in chunks)), b"data: [DONE]\n\n"]


class DeepSeek(Chat):
    name, extensions = "deepseek-reasoner", ("reasoning_content",)

    def check_reasoning(self, message, issued):
        told = "The `reasoning_content` in the thinking mode must be passed back to the API."
        require(message.get("reasoning_content"), told)

    def message(self, turn):
        return super().message(turn) | {"reasoning_content": turn.thought}


class GeminiAsChat(Chat):
    name, extensions = "gemini-3-flash-preview", ("extra_content",)

    def check_reasoning(self, message, issued):
        extra = message["tool_calls"][0].get("extra_content")
        require(extra, "Function call is missing a thought_signature in functionCall parts.")
        signature = extra["google"]["thought_signature"]
        known = signature in issued or signature == "skip_thought_signature_validator"
        require(known, "Corrupted thought signature.")

    def message(self, turn):
        message = super().message(turn)
        for call in message.get("tool_calls", ()):
            call["extra_content"] = {"google": {"thought_signature": turn.signature}}
        return message


class OpenRouter(Chat):
    name = "anthropic/claude-sonnet-4.5"
    extensions = ("reasoning", "reasoning_details", "cache_control", "transforms", "usage")

    def check_reasoning(self, message, issued):
        for detail in message.get("reasoning_details", ()):
            turn = issued.get(detail.get("signature"))
            require(turn and turn.thought == detail["text"], "Invalid `signature` in `thinking`.")

    def message(self, turn):
        detail = {"type": "reasoning.text", "text": turn.thought, "signature": turn.signature}
        detail |= {"format": "anthropic-claude-v1", "index": 0}
        return super().message(turn) | {"reasoning": turn.thought, "reasoning_details": [detail]}


class Groq(Chat):
    name, base, path = "openai/gpt-oss-120b", "", "/openai/v1/chat/completions"

    def check_types(self, body):
        from groq.types.chat.completion_create_params import CompletionCreateParams

        typed(body, CompletionCreateParams, CompletionCreateParams)

    def message(self, turn):
        return super().message(turn) | {"reasoning": turn.thought}


class Mistral(Chat):
    name, base = "magistral-medium-latest", ""

    def check_types(self, body):
        from mistralai.client.models import ChatCompletionRequest

        ChatCompletionRequest.model_validate(body)
        known = ChatCompletionRequest.model_fields.keys()
        require(body.keys() <= known, "Extra inputs are not permitted.")
        roles = [each["role"] for each in body["messages"]]
        require("tool user" not in " ".join(roles), "Unexpected role 'user' after role 'tool'.")

    def check_reasoning(self, message, issued):
        ids = [each["id"] for each in message["tool_calls"]]
        require(all(len(i) == 9 and i.isalnum() for i in ids), "An id must have a length of 9.")

    def message(self, turn):
        thinking = {"type": "thinking", "thinking": [{"type": "text", "text": turn.thought}]}
        text = [{"type": "text", "text": turn.step.text}] * bool(turn.step.text)
        return super().message(turn) | {"content": [thinking, *text]}
