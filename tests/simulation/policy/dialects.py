"""Reading a request and wording a reply, for a model with native calls and for a hosted one."""

import json
import re

from jsonschema_rs import validator_for

from callsheet.testing import Reply


def offered(body):
    native = [each["function"]["name"] for each in body.get("tools", ())]
    return native or re.findall(r'^\{"tool": "(\w+)"', body["messages"][0]["content"], re.M)


def heard(messages):
    """For each time that the role has spoken, all that came of it."""
    told = []
    for each in messages:
        if each["role"] == "assistant":
            told += [[]] * (each["content"] != "Noted.")
        elif told:
            texts = (re.sub(r"^Result of \w+: ", "", t) for t in each["content"].split("\n\n"))
            told[-1] = [*told[-1], *map(json.loads, texts)]
    return told


def as_hosted(reply, body):
    """The reply as one JSON object, and whether the request's schema would let it be decoded."""
    if reply.calls:
        ((name, arguments),) = reply.calls
        said = {"tool": name, "arguments": arguments}
    elif '{"answer": string}' in body["messages"][0]["content"]:
        said = {"answer": reply.content}
    elif reply.content.startswith("{"):
        said = json.loads(reply.content)
    else:
        return reply, True
    schema = body.get("response_format", {}).get("json_schema", {}).get("schema", {})
    for choice in schema.get("anyOf", ()) if "sum" in said else ():
        for only in choice["properties"].get("sum", {}).get("enum", ()):
            said["sum"] = only if float(only) == float(said["sum"]) else said["sum"]
    return Reply(content=json.dumps(said)), validator_for(schema).is_valid(said)
