"""Takes Triton's IR through the real Triton compiler, as far as PTX. It runs in the build's own process."""

from __future__ import annotations

import importlib
import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import llvmlite.binding as llvm
import numpy as np

from validator.sandbox.build_request import BuildRequest, BuildResult, named_functions
from validator.sandbox.wire import Message

_WRAPPER = """
define {type} @{symbol}({formals}) alwaysinline {{
{hidden}
  %result = call {type} @{named}({actuals})
  ret {type} %result
}}"""


def build(request: BuildRequest, key: str, scratch: Path, before_arbiter: Callable[[], None]) -> Message:
    """What its front end accepts and its later passes do not is the compiler's fault, or this version's."""
    try:
        built = _compiled(request, scratch)
    except Exception as error:
        failure = BuildResult(status="undecided", message=f"Triton's compiler failed: {error!r:.300}")
        return Message(failure.model_dump())
    return Message(BuildResult(status="built").model_dump(), [np.frombuffer(built, np.uint8)])


def _compiled(request: BuildRequest, scratch: Path) -> bytes:
    """JSON: the code after each stage, and what a launch must know of it."""
    compiler, ir = (
        importlib.import_module("triton.compiler.compiler"),
        importlib.import_module("triton._C.libtriton").ir,
    )
    target = compiler.GPUTarget("cuda", request.arch, 32)
    backend, stated = compiler.make_backend(target), json.loads(request.cuda_flags[0])
    options = backend.parse_options({k: tuple(v) if isinstance(v, list) else v for k, v in stated.items()})
    if request.proof_build:
        named = _with_named_maths(Path(dict(options.extern_libs)["libdevice"]), scratch)
        object.__setattr__(options, "extern_libs", (("libdevice", str(named)),))
    context, source = ir.context(), scratch / request.units[0]
    ir.load_dialects(context)
    backend.load_dialects(context)
    source.write_text(request.files[request.units[0]])
    module = ir.parse_mlir_module(str(source), context)
    module.context = context
    stages: dict[str, Any] = {}
    metadata = {"hash": "", "target": target, **vars(options)}
    backend.add_stages(
        stages, options, compiler.Language.GLUON if source.suffix == ".ttgir" else compiler.Language.TRITON
    )
    texts = {"source": request.files[request.units[0]]}
    del stages["cubin"]
    for name, stage in stages.items():
        module = stage(module, metadata)
        texts[name] = str(module)
    return json.dumps({"stages": texts, "metadata": metadata}, default=vars).encode()


def _with_named_maths(libdevice: Path, scratch: Path) -> Path:
    """A copy in which each maths function stays a call, under the name that include/kv/named_maths.h gives it."""
    library, wrappers = llvm.parse_bitcode(libdevice.read_bytes()), []
    for name in named_functions():
        for suffix, type, bits, register in (("f", "float", 32, "f"), ("", "double", 64, "d")):
            function = library.get_function(symbol := f"__nv_{name}{suffix}")
            function.name, places = f"kv_named_{name}_f{bits}", range(len(list(function.arguments)))
            hidden = (
                f'%y{n} = call {type} asm "mov.f{bits} $0, $1;", "={register},{register}"({type} %x{n})' for n in places
            )
            formals, actuals = (", ".join(f"{type} %{letter}{n}" for n in places) for letter in "xy")
            wrappers.append(
                _WRAPPER.format(
                    type=type,
                    symbol=symbol,
                    named=function.name,
                    formals=formals,
                    actuals=actuals,
                    hidden="\n".join(hidden),
                )
            )
    text = re.sub(r"(?m)^(define .*@kv_named_.*\)).*\{$", r"\1 noinline {", str(library))
    (path := scratch / "libdevice.ll").write_text(text + "".join(wrappers))
    return path
