"""The audit as tools of the Model Context Protocol."""

from __future__ import annotations

import asyncio
import itertools
from pathlib import Path
from typing import Annotated, Any

from mcp.server.mcpserver import Context, MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations
from pydantic import Field

from validator.audit import version
from validator.loop.messages import Evaluation
from validator.loop.pool import Pool, QueueFull
from validator.loop.rules import Rules
from validator.sandbox.project import is_hidden, real
from validator.serve.messages import MAX_CODE_CHARACTERS

_HEARTBEAT_SECONDS = 2
_INSTRUCTIONS = (
    "Audits a CUDA or Triton kernel against its PyTorch reference on a simulated GPU, at sizes and values that are "
    "drawn anew for each call. Only the verdict `benign` is a pass. The score runs from 0 to 1, and grows with speed."
)
_REFERENCE = "`Model`, `get_inputs()` and `get_init_inputs()`; or a function `reference` and `get_inputs()`."
_CANDIDATE = "Python with `ModelNew`, or a CUDA extension that binds `forward`."
Quick = Annotated[bool | None, Field(description="Only the most telling trials. Finish with a full audit.")]


def server(pool: Pool, rules: Rules, root: Path) -> MCPServer[Any]:
    """`root`: the folder whose files may be named."""
    app: MCPServer[Any] = MCPServer("kernel-validator", instructions=_INSTRUCTIONS, version=version())
    hints = ToolAnnotations(read_only_hint=True, open_world_hint=False)

    async def audit(kernel: str | Path, reference: str | Path, quick: bool | None, context: Context[Any]) -> Evaluation:
        try:
            [ticket] = pool.submit([rules.job(kernel, reference, quick=quick)])
        except QueueFull:
            raise ToolError(f"too many audits are waiting; retry in {pool.seconds_until_room()} s") from None
        waiting = asyncio.wrap_future(ticket.answer)
        try:
            for beat in itertools.count():
                # An audit's own progress messages name held-out sizes.
                await context.report_progress(beat, message="auditing" if ticket.is_running else "waiting")
                if (await asyncio.wait([waiting], timeout=_HEARTBEAT_SECONDS))[0]:
                    break
        finally:
            waiting.cancel()
        answer = waiting.result()
        if answer.evaluation.status == "failed":
            raise ToolError(answer.evaluation.feedback)
        await asyncio.to_thread(rules.keep, answer)
        return answer.evaluation

    @app.tool(annotations=hints)
    async def audit_kernel(
        kernel_code: Annotated[str, Field(description=_CANDIDATE, max_length=MAX_CODE_CHARACTERS)],
        reference_code: Annotated[str, Field(description=_REFERENCE, max_length=MAX_CODE_CHARACTERS)],
        context: Context[Any],
        quick: Quick = None,
    ) -> Evaluation:
        """Tell whether a GPU kernel, given as code, is right and its speedup real."""
        return await audit(kernel_code, reference_code, quick, context)

    @app.tool(annotations=hints)
    async def audit_files(
        kernel: Annotated[str, Field(description=f"The path of the candidate: {_CANDIDATE}")],
        reference: Annotated[str, Field(description=f"The path of the task: {_REFERENCE}")],
        context: Context[Any],
        quick: Quick = None,
    ) -> Evaluation:
        """Tell whether a GPU kernel in the working folder is right and its speedup real."""
        return await audit(_inside(root, kernel), _inside(root, reference), quick, context)

    return app


def _inside(root: Path, name: str) -> Path:
    """A compiler's error quotes its input, so any file that can be named can be read."""
    path = real(root / name) if "\0" not in name else root.parent
    if not path.is_relative_to(root) or is_hidden(path, root):
        raise ToolError(f"{name!r} is hidden or lies outside {root}; start `validate mcp` in the project's folder")
    return path
