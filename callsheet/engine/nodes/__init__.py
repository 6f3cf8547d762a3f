"""The kinds of node. Importing a kind's module here registers it."""

import callsheet.engine.nodes.agent
import callsheet.engine.nodes.crew
import callsheet.engine.nodes.finish
import callsheet.engine.nodes.flow
import callsheet.engine.nodes.intake
import callsheet.engine.nodes.loop
import callsheet.engine.nodes.map
import callsheet.engine.nodes.on_error
import callsheet.engine.nodes.parallel
import callsheet.engine.nodes.plan
import callsheet.engine.nodes.prepare
import callsheet.engine.nodes.python_step
import callsheet.engine.nodes.recall
import callsheet.engine.nodes.route
import callsheet.engine.nodes.sequence
import callsheet.engine.nodes.sleep
import callsheet.engine.nodes.task
import callsheet.engine.nodes.tool_step
import callsheet.engine.nodes.wait_for  # noqa: F401
