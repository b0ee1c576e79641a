"""Every language."""

from __future__ import annotations

from validator.frontends import cuda, cupy, metal, triton
from validator.frontends.interface import FrontEnd

FRONT_ENDS = (cuda.FRONT_END, triton.FRONT_END, cupy.FRONT_END, metal.FRONT_END)


def front_end_for(language: str) -> FrontEnd:
    return {end.language: end for end in FRONT_ENDS}[language]
