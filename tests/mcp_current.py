"""An MCP server that speaks only the revision 2026-07-28. As a script, it is on stdio."""

import base64
import json
import sys

PIXELS = base64.b64encode(b"\x89PNG" * 100).decode()
IMAGE = {"type": "image", "data": PIXELS, "mimeType": "image/png"}
LINK = {"type": "resource_link", "uri": "notes://1", "name": "Note"}
BLOB = {"type": "resource", "resource": {"uri": "file:///a%20b.pdf", "blob": "JVBERg"}}
SAID = {"type": "text", "text": "Here."}
RESULTS = {
    "mixed": {"content": [SAID, IMAGE, LINK, BLOB]},
    "typed": {"content": [IMAGE], "structuredContent": {"shot": IMAGE}},
    "list": {"content": [], "structuredContent": [1, 2]},
    "later": {"resultType": "input_required", "requestState": "list"},
    "asks": {"resultType": "input_required", "inputRequests": {"a": {"method": "roots/list"}}},
}
SCHEMA = {"type": "object", "properties": {"what": {"type": "string", "x-mcp-header": "What"}}}


def reply_to(message):
    params = message["params"]
    if params.get("_meta", {}).get("io.modelcontextprotocol/protocolVersion") != "2026-07-28":
        return {"id": message["id"], "error": {"code": -32602, "message": "Speak 2026-07-28."}}
    wanted = params.get("requestState") or params.get("arguments", {}).get("what")
    result = {
        "server/discover": {"supportedVersions": ["2026-07-28"]},
        "tools/list": {"tools": [{"name": "show", "description": "Show.", "inputSchema": SCHEMA}]},
        "tools/call": RESULTS.get(wanted, {"content": [SAID]}),
        "resources/read": {"contents": [{"uri": params.get("uri"), "text": "The note."}]},
    }[message["method"]]
    return {"jsonrpc": "2.0", "id": message["id"], "result": {"resultType": "complete"} | result}


if __name__ == "__main__":
    print("Starting, on the wrong stream.")
    for line in sys.stdin:
        print(json.dumps(reply_to(json.loads(line))), flush=True)
