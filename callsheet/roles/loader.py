"""From a project's folder to its documents."""

from dataclasses import dataclass, field
from pathlib import Path

from dotenv import load_dotenv

from callsheet.contracts.errors import Fault, ProjectError
from callsheet.contracts.tools import ToolFunction
from callsheet.roles.documents import Document, Findings, validate
from callsheet.roles.settings import Settings
from callsheet.roles.toolfiles import import_tools
from callsheet.roles.yamlfile import read_yaml

_SUFFIXES = (".yaml", ".yml")


@dataclass
class Sources:
    """A project as it was written, in files or in code. None marks an unreadable document."""

    root: Path | None
    settings: Document | None
    roles: dict[str, Document | None]
    tasks: dict[str, Document | None]
    functions: list[ToolFunction]
    all_tools_known: bool = True
    findings: Findings = field(default_factory=Findings)


def open_project(path: Path) -> Path:
    """Find the project's folder, and read its `.env` into this process's environment."""
    root = path.expanduser().resolve()
    root = root.parent if root.is_file() and root.stem.lower() == "callsheet" else root
    if not _yaml_files(root, "callsheet"):
        message = "This folder has no callsheet.yaml." if root.is_dir() else "No such folder."
        mend = "Name a project's folder, or make one with `callsheet new DIR`."
        raise ProjectError([Fault(file=str(path), line=1, message=message, mend=mend)])
    try:
        load_dotenv(root / ".env", encoding="utf-8-sig")
    except ValueError:
        fault = Fault(file=".env", line=1, message="This is not UTF-8.", mend="Save it as UTF-8.")
        raise ProjectError([fault]) from None
    return root


def read_folder(path: Path) -> Sources:
    root = open_project(path)
    findings = Findings()
    (settings,) = _read_all(_yaml_files(root, "callsheet"), root, findings, "callsheet").values()
    roles = _read_all(_yaml_files(root / "roles"), root, findings)
    tasks = _read_all(_yaml_files(root / "contracts"), root, findings)
    functions, whole = import_tools(root, findings)
    return Sources(root, settings, roles, tasks, functions, whole, findings)


def _yaml_files(folder: Path, stem: str | None = None) -> list[Path]:
    return [
        file
        for file in (sorted(folder.iterdir()) if folder.is_dir() else ())
        if file.suffix.lower() in _SUFFIXES
        and not file.name.startswith(".")
        and stem in (None, file.stem.lower())
    ]


def _read_all(
    files: list[Path], root: Path, findings: Findings, key: str | None = None
) -> dict[str, Document | None]:
    documents: dict[str, Document | None] = {}
    for file in files:
        label, name = str(file.relative_to(root)), key or file.stem
        if name in documents:
            message = f"Another file also defines '{name}'."
            findings.error(Document(label, None), (), message, "Keep one of the two.")
        else:
            documents[name] = read_yaml(file, label, findings)
    return documents


def storage_settings(root: Path) -> Settings:
    """Where the project's runs are, even if the rest of it has faults."""
    findings, file = Findings(), _yaml_files(root, "callsheet")[0]
    document = read_yaml(file, file.name, findings)
    if document and isinstance(document.data, dict):
        document.data = {key: document.data.get(key) for key in ("name", "archive")}
    settings = document and validate(Settings, document, findings)
    if not settings or (document and document.pruned):
        raise ProjectError(findings.errors)
    return settings
