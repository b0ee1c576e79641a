"""What the simulator refuses, as opposed to what a kernel does wrong."""


class Unsupported(Exception):
    """Valid PTX that the simulator has no semantics for. Never the kernel's fault."""


class ParseError(Unsupported):
    """Text that the parser cannot read as PTX."""


class InvalidLaunch(Exception):
    """A launch that a real device would refuse."""


class InvalidKernel(InvalidLaunch):
    """A kernel that `ptxas` would refuse to assemble, whatever its launch."""


class NativeBuildError(Exception):
    """The host compiler is missing, or failed on the project's own C++."""
