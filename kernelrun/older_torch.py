"""Spellings that the older harnesses' torch accepted, and the installed one may not."""

from __future__ import annotations

import re

from kernelrun.build.request import BuildRequest

_DISPATCH_ON_TYPE = re.compile(r"(\bAT_DISPATCH_\w+\s*\((?:\s*[\w:]+\s*,)*\s*[\w.\[\]]+\.)type\(\)")


def modernised(request: BuildRequest) -> BuildRequest:
    """The same program, with every line in its place."""
    files = {name: _DISPATCH_ON_TYPE.sub(r"\1scalar_type()", text) for name, text in request.files.items()}
    return request.model_copy(update={"files": files})
