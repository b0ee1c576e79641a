"""What the simulator refuses, as opposed to what a kernel does wrong."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import IntEnum


class Unsupported(Exception):
    """Valid PTX that the simulator has no semantics for. Never the kernel's fault."""


class ParseError(Unsupported):
    """Text that the parser cannot read as PTX."""


class LaunchError(IntEnum):
    """The CUDA runtime's codes."""

    INVALID_VALUE = 1
    INVALID_CONFIGURATION = 9
    OUT_OF_RESOURCES = 701
    TOO_MANY_COOPERATE = 720
    INVALID_CLUSTER_SIZE = 912


class InvalidLaunch(Exception):
    """A launch that a real device would refuse."""

    def __init__(self, reason: str, code: LaunchError = LaunchError.INVALID_CONFIGURATION) -> None:
        super().__init__(reason)
        self.code = code


class InvalidKernel(InvalidLaunch):
    """A kernel that `ptxas` would refuse to assemble, whatever its launch."""


class NativeBuildError(Exception):
    """The host compiler is missing, or failed on the project's own C++."""


@contextmanager
def reading_ptx() -> Iterator[None]:
    """The code takes operands and labels as PTX defines them, so missing or odd ones surface as these errors."""
    try:
        yield
    except (LookupError, ValueError, OverflowError, RecursionError, StopIteration) as error:
        raise ParseError(f"malformed PTX ({error!r:.200})") from error
