"""Writing a run's output files. The run keeps them too, so replacing one loses nothing of it."""

import secrets
from pathlib import Path

from callsheet.cli.terminal import note
from callsheet.contracts.runs import Run
from callsheet.contracts.templates import is_plain_path


def write_files(run: Run, folder: Path) -> list[Path]:
    written = []
    for name, text in run.files.items():
        path = folder / name
        try:
            # The name may come from a service, and a link may lead anywhere.
            if not (is_plain_path(name) and path.resolve().is_relative_to(folder.resolve())):
                raise ValueError(f"it is not below {folder.resolve()}")
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_name(f".{secrets.token_hex(8)}.tmp")
            try:
                draft.write_text(text, encoding="utf-8")
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
        except (OSError, ValueError) as error:
            note(("warning: ", "yellow"), f"{name} is in the run, and was not written: {error}")
        else:
            written.append(path)
    return written
