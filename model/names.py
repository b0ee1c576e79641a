"""The names of kernels and variables, as their authors wrote them."""

from __future__ import annotations

import re

_MANGLED_PART = re.compile(r"(\d+)(.*)")


def plain_name(mangled: str) -> str:
    """The last part of a C++ name, without namespaces, template arguments or parameters."""
    if mangled.startswith("_ZZ"):  # a function's static variable
        names = (
            m[2][: int(m[1])]
            for m in re.finditer(r"E(\d+)(?=(\w+))", mangled)
            if re.fullmatch(rf"\w{{{m[1]}}}(_\d+)?", m[2])
        )
        return next(names, mangled)
    name, rest = mangled, re.sub(r"^_Z[NL]*", "", mangled)
    while mangled.startswith("_Z") and (part := _MANGLED_PART.fullmatch(rest)):
        name, rest = part[2][: int(part[1])], part[2][int(part[1]) :]
        if not mangled.startswith("_ZN"):
            break
    return name
