"""CuPy's RawKernel and RawModule, whose kernels are CUDA C++."""

from validator.frontends.interface import FrontEnd

FRONT_END = FrontEnd("cupy", package="cupy", driver=f"{__name__}.driver")
