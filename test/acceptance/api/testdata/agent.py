"""The OpenAI Agents SDK with its E2B backend, and a model that follows a script."""

import asyncio

from agents import RunConfig, Runner, set_tracing_disabled
from agents.extensions.sandbox.e2b import E2BSandboxClient, E2BSandboxClientOptions
from agents.sandbox import Manifest, SandboxAgent, SandboxRunConfig
from agents.sandbox.capabilities import Shell
from agents.sandbox.entries import File
from agents.testing import ScriptedModel, assistant_message, function_call
from e2b import Sandbox, SandboxQuery

set_tracing_disabled(True)
metadata = {"framework": "agents"}


def shell(name, command):
    return [function_call("exec_command", {"cmd": command, "yield_time_ms": 120_000}, call_id=name)]


agent = SandboxAgent(
    name="coder",
    model=ScriptedModel([shell("mend", "sed -i 's/+/*/' answer.py"), shell("run", "python3 answer.py"), [assistant_message("done")]]),
    capabilities=[Shell()],
    default_manifest=Manifest(root="/home/user/workspace", entries={"answer.py": File(content=b"print('answer', 6 + 7)")}),
)
options = E2BSandboxClientOptions(sandbox_type="e2b", metadata=metadata)
result = asyncio.run(Runner.run(agent, "Mend answer.py.", run_config=RunConfig(sandbox=SandboxRunConfig(client=E2BSandboxClient(), options=options))))

outputs = [item.output for item in result.new_items if item.type == "tool_call_output_item"]
assert result.final_output == "done" and "answer 42" in outputs[-1], outputs
assert Sandbox.list(query=SandboxQuery(metadata=metadata)).next_items() == []
