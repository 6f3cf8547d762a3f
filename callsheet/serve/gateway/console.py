"""The console's files, who is signed in, and the prompt behind a step."""

from pathlib import Path

from fastapi import APIRouter, Response
from starlette.middleware.gzip import GZipMiddleware
from starlette.types import Receive, Scope, Send

from callsheet.base.errors import NotFound
from callsheet.base.values import Frozen, JsonObject, digest
from callsheet.contracts import events as e
from callsheet.contracts.access import ApiKey
from callsheet.serve.gateway.auth import Caller
from callsheet.service.prompts import sent_prompt
from callsheet.service.redaction import redacted, sees_earlier_turns

_TYPES = {
    ".html": "text/html",
    ".js": "text/javascript",
    ".css": "text/css",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
        "require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
}
router = APIRouter(prefix="/v1")


def _read_files() -> dict[str, str]:
    """By path. The page names every module, so that a browser fetches them all at once.

    Paths have a digest of the files, so that it can keep them, and never mixes two releases.
    """
    files = sorted((Path(__file__).parents[1] / "console").iterdir())
    texts = {each.name: each.read_text("utf-8") for each in files if each.suffix in _TYPES}
    folder = f"console/{digest(texts)[:12]}"
    page = texts.pop("index.html").replace('"console/', f'"{folder}/')
    modules = (f"{folder}/{name}" for name in texts if name.endswith(".js"))
    preloads = "".join(f'<link rel="modulepreload" href="{each}">' for each in modules)
    by_path = {f"/{folder}/{name}": text for name, text in texts.items()}
    return by_path | {"/": page.replace("</head>", f"{preloads}</head>")}


_FILES = _read_files()


class _Compressed(Response):
    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await GZipMiddleware(super().__call__)(scope, receive, send)


def file_at(path: str) -> Response | None:
    if path not in _FILES:
        return None
    caching = "no-cache" if path == "/" else "max-age=31536000, immutable"
    headers, kind = _HEADERS | {"Cache-Control": caching}, _TYPES[Path(path).suffix or ".html"]
    return _Compressed(_FILES[path], headers=headers, media_type=kind)


class Step(Frozen):
    """`prompt` is what the model was sent, unless `prompt_differs` says why it may not be."""

    entry: e.Entry
    prompt: JsonObject | None = None
    prompt_differs: str | None = None


@router.get("/me")
async def me(context: Caller) -> ApiKey:
    return context.key


@router.get("/runs/{run_id}/timeline/{seq}")
async def step(context: Caller, run_id: str, seq: int) -> Step:
    snapshot = await context.backend.snapshot(run_id)
    if not 0 <= seq < len(snapshot.entries):
        raise NotFound(f"The run has no event {seq}.")
    entry = redacted(context.key, snapshot, [snapshot.entries[seq]])[0]
    if not sees_earlier_turns(context.key, snapshot):
        return Step(entry=entry)
    models = context.compiled.settings.models
    prompt, differs = await sent_prompt(context.backend.store, snapshot, seq, models)
    return Step(entry=entry, prompt=prompt, prompt_differs=differs)
