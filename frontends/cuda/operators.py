"""Declares ATen's operators by reading the installed torch's own generated headers.

The signatures and defaults are torch's; only the call into the dispatcher becomes a call into Python.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterator
from pathlib import Path

_DEFINITION = re.compile(
    r"^// aten::(?P<operator>[\w.]+)\(.*\n"
    r"inline (?P<result>.+?) (?:Tensor::)?(?P<name>\w+)\((?P<parameters>.*)\)(?P<const> const)? \{\n"
    r"    return at::_ops::\w+::call\((?P<arguments>.*)\);\n\}",
    re.MULTILINE,
)
_DECLARATION = re.compile(r"^  (?P<result>[^(\n]+?) (?P<name>\w+)\((?P<parameters>.*)\) const;$", re.MULTILINE)
_UNBRIDGED = re.compile(r"Dimname|Sym(Int|Bool|Float)|Storage|Stream|QScheme|::std::tuple<[^>]*&")
_OPTIONAL_SYMINT = re.compile(r"(\w+)\.has_value\(\) \? ::std::make_optional\(.+?\(\*\1\)\) : ::std::nullopt")
# kv/aten.h builds its own members on these.
_ALWAYS = ("to", "item", "select", "copy_", "fill_", "detach", "__dispatch_contiguous")


def _bridged(text: str, names: Collection[str]) -> Iterator[re.Match[str]]:
    for found in _DEFINITION.finditer(text):
        if found["name"] in names and not _UNBRIDGED.search(f"{found['result']} {found['parameters']}"):
            yield found


def _body(found: re.Match[str]) -> str:
    arguments = _OPTIONAL_SYMINT.sub(r"\1", found["arguments"])
    call = f'("{found["operator"]}"{", " if arguments else ""}{arguments})'
    if not found["result"].endswith("&"):
        return f"{{ return kv::aten<{found['result']}>{call}; }}"
    if found["const"]:
        return f"{{ kv::aten<void>{call}; return const_cast<Tensor&>(*this); }}"
    written = re.findall(r"at::Tensor & (\w+)", found["parameters"])[-1 if found["name"].endswith("_outf") else 0]
    return f"{{ kv::aten<void>{call}; return {written}; }}"


def functions(torch_include: Path, names: Collection[str]) -> str:
    stems = {re.sub(r"(_outf?|_)$", "", name) for name in names if len(name) < 100}
    headers = (torch_include / "ATen" / "ops" / f"{stem}.h" for stem in sorted(stems))
    return "".join(
        f"inline {found['result']} {found['name']}({found['parameters']}) {_body(found)}\n"
        for header in headers
        if header.is_file()
        for found in _bridged(header.read_text(), names)
    )


def methods(torch_include: Path, names: Collection[str]) -> str:
    """Declarations for inside the class, then definitions for after it."""
    text = (torch_include / "ATen" / "core" / "TensorBody.h").read_text()
    declared = {
        (found["name"], re.sub(r"=(\{[^}]*\}|[^,]*)", "", found["parameters"])): found[0]
        for found in _DECLARATION.finditer(text)
    }
    wanted = [found for found in _bridged(text, {*names, *_ALWAYS}) if (found["name"], found["parameters"]) in declared]
    inside = [declared[found["name"], found["parameters"]] for found in wanted]
    after = [f"inline {f['result']} Tensor::{f['name']}({f['parameters']}) const {_body(f)}" for f in wanted]
    return "\n".join(["#ifdef KV_METHOD_DECLARATIONS", *inside, "#else", *after, "#endif", ""])
