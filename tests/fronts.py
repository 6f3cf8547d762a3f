"""A shop's service, and a chat window that sends its history as front ends do."""

import openai

from tests.bank import WITHIN_TOTAL
from tests.chat import chat_with

ASKED = "Shall I refund $42.50 on ORD-1?"
CONFIRMED = {
    "requires": WITHIN_TOTAL,
    "confirm": True,
    "confirm_text": "Shall I refund ${amount:.2f} on {order_id}?",
}


def sdk(service, key=None, **options):
    key = key or service.key("front", rights=["run"])
    client = openai.OpenAI(base_url=f"{service.url}/v1", api_key=key, timeout=60, **options)
    return service.exits.enter_context(client)


def shop_with(serve, bank, **refund):
    shop = chat_with(serve, *bank.tools(**refund))
    shop.key = shop.service.key("front", rights=["run"])
    shop.sdk = sdk(shop.service, shop.key)
    return shop


class Window:
    """`lines` are the model's next ones. With `keep`, later messages are dropped first."""

    def __init__(self, client, lines, messages=(), **options):
        self.client, self.lines, self.options = client, lines, options
        self.messages = list(messages)

    def say(self, text, *lines, keep=None):
        self.lines[:] = lines
        self.messages = [*self.messages[:keep], {"role": "user", "content": text}]
        create = self.client.chat.completions.create
        self.last = create(model="main", messages=self.messages, **self.options)
        if self.options.get("stream"):
            self.last = list(self.last)
            reply = "".join(each.choices[0].delta.content or "" for each in self.last)
        else:
            reply = self.last.choices[0].message.content
        self.messages.append({"role": "assistant", "content": reply})
        return reply


def window(shop, messages=(), **options):
    return Window(shop.sdk, shop.lines, messages, **options)
