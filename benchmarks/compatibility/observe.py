"""Write what the Callsheet on PYTHONPATH does with a manual's examples, as {path: value}."""

import itertools
import json
import re
import sys
import traceback
from pathlib import Path

from pydantic_core import to_jsonable_python

from . import surface
from .crewai_projects import crewai_projects
from .examples import EXAMPLES
from .service import SERVICE

# These differ from run to run, or are words for people. Only their type is compared.
VARYING = re.compile(
    r"\.(id|run_id|trace_id|secret|prefix|created|at|\w+_at|began|\w*seconds|took|tokens|message|mend|trouble)$"
)
DESCRIBED = re.compile(r"names|settings|over_http.openapi")


def flattened(path, value):
    if isinstance(value, dict | list) and value:
        for key, each in value.items() if isinstance(value, dict) else enumerate(value):
            yield from flattened(f"{path}.{key}", each)
    else:
        yield (
            path,
            type(value).__name__ if VARYING.search(path) and not DESCRIBED.match(path) else value,
        )


def main(manual, results):
    names = (surface.settings(), surface.python(), surface.commands(), surface.words(manual))
    seen = {}
    for path, value in itertools.chain(*names):
        seen.update(flattened(f"names.{path}", value))
    for example in (*EXAMPLES, *SERVICE, crewai_projects):
        try:
            for name, value in example(manual):
                seen.update(flattened(f"{example.__name__}.{name}", to_jsonable_python(value)))
        except Exception:
            traceback.print_exc()
            seen[f"{example.__name__} raised"] = True
    results.write_text(json.dumps(seen, ensure_ascii=False, indent=0))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
