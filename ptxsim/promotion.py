"""Gives a launch faster code on its way: first optimised code, then lanes. Neither changes a result."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from validator.ptxsim import abi
from validator.ptxsim.errors import Unsupported
from validator.ptxsim.jit import lanes, tiers
from validator.ptxsim.jit.stored import STORED, Variant
from validator.ptxsim.program import Program


class Promotion:
    def __init__(self, program: Program, variant: Variant) -> None:
        self.program, self.variant, self.flat = program, variant, program.kernel(variant.kernel).flat
        self._pending = [variant] if self._wait_for(variant) else []
        self.translation, self.code = program.compiled(variant.unoptimised if self._pending else variant)
        if not (variant.observer or variant.precise or self.translation.lockstep):
            self._pending.append(variant.in_lanes)
        self._counted_to = 0  # the fuel at which instructions were last counted
        self._interruption: BaseException | None = None

    def _wait_for(self, tier: Variant) -> int:
        if tier.digest in STORED:
            return 0
        key, size = self.variant.digest, len(self.flat.body)
        return (
            tiers.until_lanes(key, size)
            if tier.lanes
            else tiers.until_optimised(key, size, observed=bool(tier.observer))
        )

    @contextmanager
    def during_run(self, context: abi.Context) -> Iterator[None]:
        callback = ctypes.CFUNCTYPE(None)(lambda: self._promote(context))
        context.promote, self._counted_to = ctypes.cast(callback, ctypes.c_void_p), context.fuel
        self._plan(context)
        yield
        if self._interruption:
            raise self._interruption
        self._plan(context)

    def _plan(self, context: abi.Context) -> None:
        tiers.spend(self.variant.digest, self._counted_to - context.fuel)
        self._counted_to = context.fuel
        if self._pending:
            context.promote_below = max(0, context.fuel + 1 - self._wait_for(self._pending[0]))
        else:
            context.promote, context.promote_below = None, 0

    def _promote(self, context: abi.Context) -> None:
        """Called from the scheduler, through which no exception can pass."""
        if context.fuel < 0:
            context.promote = None
            return
        try:
            if not (tier := self._pending.pop(0)).lanes:
                context.step = self.program.compiled(tier)[1].address
            elif lanes.suits(self.flat, self.program.kernel(self.variant.kernel).layout):
                with suppress(Unsupported):  # the scalar code can still finish
                    context.step_lanes = self.program.compiled(tier)[1].address
            self._plan(context)
        except BaseException as error:
            self._interruption, context.fuel, context.promote = error, -1, None
