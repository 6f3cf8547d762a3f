"""The embedding engine: a sentence-transformers BERT on the CPU, answering OpenAI's requests.

mistral.rs has no BERT, and the hub's multilingual ones need no more than NumPy.
"""

import asyncio
import json
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer

from callsheet.base.values import JsonObject
from callsheet.models.weights import model_folder

_MAX_TOKENS = 256


class Encoder:
    def __init__(self, config: JsonObject) -> None:
        folder = Path(model_folder(config["source"], None, print))
        self._config = json.loads((folder / "config.json").read_bytes())
        pooling = folder / "1_Pooling/config.json"
        if self._config.get("model_type") != "bert" or not pooling.exists():
            raise ValueError(
                "Only a sentence-transformers BERT can be hosted. Serve others by URL."
            )
        self._first_token = json.loads(pooling.read_bytes()).get("pooling_mode_cls_token")
        weights = load_file(folder / "model.safetensors")
        self._weights = {
            name: each.astype(np.float32, copy=False) for name, each in weights.items()
        }
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_MAX_TOKENS)

    async def start(self) -> None:
        """It is loaded already."""

    async def complete(self, body: JsonObject) -> JsonObject:
        vectors = await asyncio.to_thread(lambda: [self.embed(each) for each in body["input"]])
        return {"data": [{"index": n, "embedding": v.tolist()} for n, v in enumerate(vectors)]}

    def embed(self, text: str) -> Any:
        ids, weights = self._tokenizer.encode(text).ids, self._weights
        states = (
            weights["embeddings.word_embeddings.weight"][ids]
            + weights["embeddings.position_embeddings.weight"][: len(ids)]
            + weights["embeddings.token_type_embeddings.weight"][0]
        )
        states = self._normed(states, "embeddings")
        for layer in (f"encoder.layer.{n}" for n in range(self._config["num_hidden_layers"])):
            attended = self._linear(
                self._attention(states, layer), f"{layer}.attention.output.dense"
            )
            states = self._normed(states + attended, f"{layer}.attention.output")
            wide = self._linear(states, f"{layer}.intermediate.dense")
            wide *= 0.5 + 0.5 * np.tanh(0.7978846 * wide * (1 + 0.044715 * wide * wide))  # GELU
            states = self._normed(
                states + self._linear(wide, f"{layer}.output.dense"), f"{layer}.output"
            )
        return states[0] if self._first_token else states.mean(axis=0)

    def _attention(self, states: Any, layer: str) -> Any:
        shape = len(states), self._config["num_attention_heads"], -1
        query, key, value = (
            self._linear(states, f"{layer}.attention.self.{part}").reshape(shape).transpose(1, 0, 2)
            for part in ("query", "key", "value")
        )
        scores = query @ key.transpose(0, 2, 1) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        shares /= shares.sum(axis=-1, keepdims=True)
        return (shares @ value).transpose(1, 0, 2).reshape(states.shape)

    def _linear(self, states: Any, name: str) -> Any:
        return states @ self._weights[f"{name}.weight"].T + self._weights[f"{name}.bias"]

    def _normed(self, states: Any, name: str) -> Any:
        spread = np.sqrt(states.var(axis=-1, keepdims=True) + self._config["layer_norm_eps"])
        scaled = (states - states.mean(axis=-1, keepdims=True)) / spread
        return (
            scaled * self._weights[f"{name}.LayerNorm.weight"]
            + self._weights[f"{name}.LayerNorm.bias"]
        )
