"""The guest's own process: runs the candidate's host code, and says whose fault it is if that raises."""

from __future__ import annotations

import re
import sys
from pathlib import Path
from typing import NoReturn

from validator.guest import disguise, torch_cuda
from validator.guest.blame import is_our_gap
from validator.guest.bridge import ArgumentMismatch
from validator.guest.extensions import Extensions
from validator.guest.globals_watch import GlobalsWatch
from validator.guest.harness import Harness
from validator.guest.snooping import SnoopWatch
from validator.guest.surroundings import Surroundings
from validator.guest.tensors import CudaTensors
from validator.guest.traced import TracedSession
from validator.model.briefing import Briefing
from validator.sandbox.usercode import describe_error, lacks_resources
from validator.sandbox.wire import Channel

_NEEDS_NEWER_GPU = re.compile(r"not supported in this architecture|requires NVIDIA SM")


def serve(channel: Channel) -> NoReturn:
    disguise.remove_signs()
    first = channel.receive().body
    briefing = Briefing.model_validate(first["briefing"])
    session = TracedSession(channel, briefing)
    session.link.next_allocation = first["next_allocation"]
    tensors = CudaTensors(session)
    tensors.install()
    surroundings = Surroundings(session)
    surroundings.install()
    torch_cuda.install(session, surroundings)
    extensions = Extensions(session, tensors, surroundings, Path(briefing.path).parent, Path.cwd())
    sys.path += dict.fromkeys([str(Path(briefing.path).parent), briefing.folder])
    session.last_looks.append(GlobalsWatch(briefing.path, session.report).compare)
    SnoopWatch(briefing.judge, session.report)
    # Also for an exception that the candidate catches, since its fallback would then be taken for our sake.
    session.coverage.start(on_exception=lambda error: _end_at_our_gap(session, error))
    try:
        with tensors.intercepting():
            Harness(session, extensions, surroundings).run(first["given"])
    except BaseException as error:
        _end_with(session, error)
    session.finish("returned")


def _end_at_our_gap(session: TracedSession, error: BaseException) -> None:
    if not lacks_resources(error) and is_our_gap(error):
        text, line = describe_error(error, session.path)
        session.finish("limitation", f"it uses something that only a real GPU has ({text})", line)


def _end_with(session: TracedSession, error: BaseException) -> NoReturn:
    text, line = describe_error(error, session.path)
    if lacks_resources(error):
        session.blame_machine(f"the sandbox refused it something ({text})", line)
    if type(error).__name__ == "OutOfResources" or _NEEDS_NEWER_GPU.search(str(error) + str(error.__cause__)):
        session.finish("limitation", f"it needs another GPU than sm_{session.arch}; see --arch ({text[-200:]})", line)
    if isinstance(error, NameError) and error.name in session.briefing.hidden:
        session.finish("limitation", f"it uses the reference's {error.name}, which a candidate may not see", line)
    if isinstance(error, ModuleNotFoundError) and error.name and "." not in error.name:
        session.blame_machine(f"it imports {error.name}, which is not installed here", line)
    if isinstance(error, ModuleNotFoundError) and (error.name or "").startswith("triton."):
        session.blame_machine(f"it imports {error.name}, which the installed Triton lacks", line)
    _end_at_our_gap(session, error)
    if isinstance(error, ImportError) and not error.name:
        session.finish("not-loaded", text, line)
    session.finish("mismatched" if isinstance(error, ArgumentMismatch) and not line else "raised", text, line)
