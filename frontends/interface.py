"""What the engine needs to know of a language."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass

from validator.model.report import Location
from validator.sandbox.build_request import BuildRequest
from validator.sandbox.source import SourceFile


@dataclass(frozen=True)
class FrontEnd:
    """Its modules are named, not imported, since they run in other processes than the judge."""

    language: str
    # Runs confined, and turns a request in this language into PTX:
    # `build(request, key, scratch, before_arbiter) -> Message`. It calls the last before it asks the real headers.
    compiler: str = ""
    # For a language that Python code launches: its package, and the module that gives that package the simulated
    # device as the candidate imports it: `install(session, extensions)`.
    package: str = ""
    driver: str = ""
    slow_imports: tuple[str, ...] = ()  # which are made once, and not in each guest
    # Whether a build for proofs would differ from the usual one.
    needs_proof_build: Callable[[BuildRequest], bool] = lambda request: False
    # For kernels that are compiled only as they are launched: the first one in a source.
    first_kernel: Callable[[SourceFile], Location | None] = lambda source: None
    # The fewest configurations that a source's autotuners choose among.
    configurations: Callable[[SourceFile], int] = lambda source: 1
    # The most elements of one tile that a thread holds. A compiler unrolls them, so its time grows with that.
    widest_tile: Callable[[BuildRequest], int] = lambda request: 0
    # The PTX in what was built, if only the compiler, and not the kernel's author, uses its shared memory.
    with_private_shared_memory: Callable[[BuildRequest, bytes], str | None] = lambda request, built: None
    # What a source can learn of the architecture that it is compiled for. Equal answers mean equal code.
    told_of_target: Callable[[str, int], Hashable] = lambda text, arch: None
