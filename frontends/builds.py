"""The judge's side of a candidate's builds: under its profile's rules, and as early as they can start."""

from __future__ import annotations

import contextlib
import os
import re
import threading
from pathlib import Path

from validator.frontends import cache
from validator.frontends.registry import front_end_for
from validator.model.profiles import Profile
from validator.ptxsim.gpus import GPUS
from validator.sandbox.access import Access
from validator.sandbox.budget import Budget
from validator.sandbox.build_request import BuildRequest, gather
from validator.sandbox.jobs import Zygote
from validator.tasks.candidate import Candidate

_DISPATCH_ON_TYPE = re.compile(r"(\bAT_DISPATCH_\w+\s*\((?:\s*[\w:]+\s*,)*\s*[\w.\[\]]+\.)type\(\)")


def as_built(written: BuildRequest, profile: Profile, *, for_proof: bool = False, target: str = "") -> BuildRequest:
    """The same program, with every line in its place."""
    files = written.files
    if profile.older_torch:  # which accepted a spelling that the installed one may not
        files = {name: _DISPATCH_ON_TYPE.sub(r"\1scalar_type()", text) for name, text in files.items()}
    for_proof = for_proof and front_end_for(written.language).needs_proof_build(written)
    return written.model_copy(
        update={
            "files": files,
            "proof_build": for_proof,
            "arch": GPUS.get(target, profile.gpu).arch,
            "for_a_further_target": bool(target),
        }
    )


def start_early(candidate: Candidate, access: Access, profile: Profile, budget: Budget) -> None:
    """Builds a lone CUDA file while torch is still being imported. The guest then finds it in the cache."""
    if candidate.is_python or candidate.units or candidate.unsupported:
        return

    def build() -> None:
        with contextlib.suppress(Exception):  # the guest's own request meets any error again
            source = {Path(os.path.abspath(candidate.source.path)): candidate.source.text}
            flags = [*profile.cuda_flags, *candidate.cuda_flags]
            written, _ = gather("candidate", source, [], list(candidate.cflags), flags, access.open)
            written.for_torch = candidate.form == "extension"
            if not cache.holds(request := as_built(written, profile)):
                with contextlib.closing(Zygote(only_builds=True)) as light:
                    cache.build(request, budget, lambda message: None, early=light)

    threading.Thread(target=build, daemon=True).start()
