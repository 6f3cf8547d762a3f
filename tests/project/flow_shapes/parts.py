"""What flow.yaml names."""

from crewai.tools import BaseTool


class Stamp(BaseTool):
    name: str = "Stamp"
    description: str = "Stamp a text."

    def _run(self, text: str) -> str:
        return f"[{text}]"


def joined(flow, rows, review):
    return [flow.state["topic"], rows, review]
