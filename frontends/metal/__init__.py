"""The Metal Shading Language, rewritten as CUDA."""

from validator.frontends.interface import FrontEnd

FRONT_END = FrontEnd("metal", compiler=f"{__name__}.build")
