"""A translated project, written out as Callsheet's own files."""

from pathlib import PurePosixPath

import yaml

from callsheet.base.errors import InvalidInput
from callsheet.base.values import Json, JsonObject
from callsheet.contracts.tools import identifier
from callsheet.project.checks.project import check
from callsheet.project.sources import Sources
from callsheet.roles.definition import MANAGER


def native_files(sources: Sources, name: str) -> tuple[dict[str, str], bool]:
    """The files' texts, and whether they need the project's other files beside them."""
    has_code = bool(sources.imported or sources.hooks)
    compiled = check(sources).unwrap()
    if not (sources.findings.translated and sources.settings):
        raise InvalidInput("That is a Callsheet project already.")
    settings: JsonObject = {"name": identifier(name)} | sources.settings.data
    if has_code:
        settings["toolsets"] = {"crewai": {"crewai": "."}} | settings.get("toolsets", {})
    files = {"callsheet.yaml": settings}
    for crew in compiled.crews.values():
        for key, role in crew.roles.items():
            if key == MANAGER:
                settings["crews"][crew.name]["manager_llm"] = role.llm
            elif document := sources.roles[key]:
                files[f"roles/{key}.yaml"] = document.data | {"llm": role.llm}
    files |= {f"contracts/{key}.yaml": each.data for key, each in sources.tasks.items() if each}
    if odd := [n for n in files if n.count("/") > 1 or PurePosixPath(n).name[0] == "."]:
        raise InvalidInput(f"{odd[0]!r} cannot be a file. Rename that agent or task.")
    texts = {
        name: yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=100)
        for name, data in files.items()
    }
    return texts, bool(sources.functions or "toolsets" in settings)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Json) -> bool:
        return True


def _text(dumper: _Dumper, value: str) -> yaml.Node:
    # Our reader takes more spellings for numbers than PyYAML does, such as 1e3.
    style = "|" if "\n" in value else '"' if value[:1] in "+-.0123456789" else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", value, style)


_Dumper.add_representer(str, _text)
