"""A real model's answers to the runtime's questions about claims, each asked only once."""

import json

import httpx

from callsheet.base.values import digest
from callsheet.engine.text import claims

SERVER_HELP = "an OpenAI-compatible server, such as llama.cpp's at http://127.0.0.1:8080/v1"


def add_judge_options(parser):
    parser.add_argument("--name", default="SmolLM3-3B", help="the model's name on that server")
    parser.add_argument("--cache", help="a file that keeps its replies, by the whole request")


class Judge:
    """`asked` has the requests that it was given, and `sent` those that reached the server."""

    def __init__(self, options):
        self._url, self._name, self._cache = options.url, options.name, options.cache
        self._replies, self.asked, self.sent = {}, set(), set()
        if self._cache:
            with open(self._cache, "a+") as file:
                file.seek(0)
                self._replies.update(map(json.loads, file))

    def reply(self, question):
        messages = [
            {"role": "system", "content": claims.INSTRUCTIONS},
            {"role": "user", "content": question},
        ]
        body = {"model": self._name, "messages": messages, "temperature": 0, "max_tokens": 2}
        body["chat_template_kwargs"] = {"enable_thinking": False}
        self.asked.add(key := digest(body))
        if key not in self._replies:
            answer = httpx.post(f"{self._url}/chat/completions", json=body, timeout=600)
            self._replies[key] = answer.raise_for_status().json()["choices"][0]["message"][
                "content"
            ]
            self.sent.add(key)
            if self._cache:
                with open(self._cache, "a") as file:
                    print(json.dumps([key, self._replies[key]]), file=file)
        return self._replies[key]

    def __str__(self):
        return f"Of {len(self.asked)} different questions, {len(self.sent)} were not in the cache."
