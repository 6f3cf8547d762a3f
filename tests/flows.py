"""A warehouse whose tools record what they do, and projects that have no model."""

from callsheet import Crew, Project, Task, ToolError, tool


def flow(*tasks, crews=None, **crew):
    return Project(crews={"main": Crew(tasks, **crew), **(crews or {})})


class Depot:
    """`broken` maps a tool's name, or an order, to what is raised for it."""

    def __init__(self, **options):
        self.log, self.broken = [], {}

        def make(name, **defaults):
            def function(order_id: str) -> dict:
                if error := self.broken.get(name) or self.broken.get((name, order_id)):
                    if not isinstance(error, ToolError):
                        self.log.append(f"{name} {order_id}")
                    raise error
                self.log.append(f"{name} {order_id}")
                return {"id": f"{name}-{order_id}", "total": 40}

            return tool(name=name, description=f"Use {name}.", **defaults | options.get(name, {}))(
                function
            )

        self.look = make("look", effect="read")
        self.book, self.pay = make("book", once_per=["order_id"]), make("pay")
        self.hold, self.release = make("hold"), make("release")

    def step(self, name, order="input.order_id", undo=False, **keys):
        keys |= {"undo": {"tool": self.release, "args": {"order_id": "output.id"}}} if undo else {}
        return Task(**{"name": name} | keys, tool=getattr(self, name), args={"order_id": order})


DECLINED = ToolError("declined", "The card was declined.")
ORDER = {"order_id": "O-1"}
