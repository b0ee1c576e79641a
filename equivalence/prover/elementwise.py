"""ATen's elementwise operators and reductions on terms."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch

from validator.equivalence.prover.functions import FUNCTIONS, RELATIONS, logic, relation
from validator.equivalence.prover.integers import Integers
from validator.equivalence.prover.reals import BOOLEAN, INTEGER, REAL
from validator.equivalence.prover.tensors import sort_of, terms_of, wrapped
from validator.ptxsim.symbolic.tape import Ids

_ALIASES = {"maximum": "max", "minimum": "min", "fmax": "max", "fmin": "min", "clamp_min": "max", "clamp_max": "min"}
_ALIASES |= {"true_divide": "div", "__lshift__": "shl", "bitwise_left_shift": "shl"}
_ALIASES |= {"__rshift__": "shr", "bitwise_right_shift": "shr"}
_ALIASES |= {f"{kind}_{name}": name for kind in ("bitwise", "logical") for name in ("and", "or", "xor", "not")}
_INTEGER = ("add", "sub", "mul", "and", "or", "xor", "shl", "shr")
_REDUCTIONS = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min", "any": "or", "all": "and"}
_REDUCTIONS |= {"max": "max", "min": "min"}
_SCANS = {"cumsum": "add", "cumprod": "mul"}


class Elementwise:
    def __init__(self, integers: Integers) -> None:
        self.integers, self.reals = integers, integers.reals

    def combiner(self, name: str, dtype: torch.dtype) -> Callable[..., Ids] | None:
        r, integers, sort = self.reals, self.integers, sort_of(dtype)
        if sort == REAL:
            return partial(FUNCTIONS[name], r) if name in FUNCTIONS else None
        if sort == BOOLEAN:
            name = {"add": "or", "max": "or", "mul": "and", "min": "and"}.get(name, name)
            return r.not_ if name == "not" else partial(logic, r, name) if name in ("and", "or", "xor") else None
        if name in ("max", "min"):
            return lambda a, b: integers.select(integers.compare("lt", a, b), *((b, a) if name == "max" else (a, b)))
        if name in ("not", "neg"):
            return lambda a: wrapped(integers, integers.binary("isub", integers.constants(-(name == "not")), a), dtype)
        if name == "remainder":
            return self._remainder
        return (lambda a, b: wrapped(integers, integers.binary(f"i{name}", a, b), dtype)) if name in _INTEGER else None

    def _remainder(self, a: Ids, b: Ids) -> Ids:
        """It has the divisor's sign."""
        n, zero = self.integers, self.integers.constants(0)
        rest = n.binary("irem", a, b)
        moves = logic(self.reals, "and", n.to_flag(rest), n.compare("lt", n.binary("ixor", rest, b), zero))
        return n.select(moves, n.binary("iadd", rest, b), rest)

    def pointwise(self, name: str, given: dict[str, Any], dtype: torch.dtype) -> Ids | None:
        """None for an operator that is no primitive."""
        r, name, (first, *others) = self.reals, _ALIASES.get(name, name), given.values()

        def terms(value: Any, type: torch.dtype = dtype) -> Ids:
            return terms_of(self.integers, value, type)

        if name in RELATIONS:
            common = torch.result_type(first, others[0])
            common = torch.int64 if common == torch.bool else common
            compare = r.compare if common.is_floating_point else self.integers.compare
            return relation(r, name, terms(first, common), terms(others[0], common), compare)
        if name in ("where", "masked_fill"):
            test, *arms = (first, *others) if name == "where" else (others[0], others[1], first)
            select = self.integers.select if sort_of(dtype) == INTEGER else r.select
            return select(terms(test, torch.bool), *map(terms, arms))
        if name in ("isnan", "isinf"):
            return r.false
        if name == "clamp":
            result = terms(first)
            for bound, extreme in zip(others, ("max", "min"), strict=True):
                combine = self.combiner(extreme, dtype)
                result = result if bound is None or combine is None else combine(result, terms(bound))
            return result
        combine, scale = self.combiner(name, dtype), self.combiner("mul", dtype)
        if combine is None or scale is None or given.get("rounding_mode") or "decimals" in given:
            return None
        operands = [terms(value) for key, value in given.items() if key not in ("alpha", "rounding_mode")]
        if given.get("alpha", 1) != 1:
            operands[1] = scale(operands[1], terms(given["alpha"]))
        return combine(*operands)

    def reduction(self, name: str, given: dict[str, Any], dtypes: list[torch.dtype]) -> list[Ids] | None:
        """The caller gives the results their shapes."""
        x = given.get("self")
        if not isinstance(x, torch.Tensor) or not x.numel() or "other" in given:
            return None
        if name not in (*_REDUCTIONS, *_SCANS, "argmax", "argmin", "cummax", "cummin", "var", "var_mean"):
            return None
        dims = [given["dim"]] if isinstance(given.get("dim"), int) else given.get("dim") or range(x.dim())
        axes = [dim % max(1, x.dim()) for dim in dims] or [0]
        dtype = x.dtype if name.startswith("arg") else dtypes[0]
        ids = np.moveaxis(np.atleast_1d(terms_of(self.integers, x, dtype)), axes, range(-len(axes), 0))
        ids = ids.reshape(*ids.shape[: -len(axes)], -1)
        if name.startswith("var"):
            correction = given.get("correction", given.get("unbiased"))
            return self._variance(ids, 1 if correction is None else correction)[: len(dtypes)]
        combine = self.combiner(_REDUCTIONS.get(name) or _SCANS.get(name) or name[-3:], dtype)
        if combine is None:
            return None
        if name.startswith("cum"):
            steps = [ids[..., 0]]
            for place in range(1, ids.shape[-1]):
                steps.append(combine(steps[-1], ids[..., place]))
            scanned = np.moveaxis(np.stack(steps, -1), -1, axes[0])
            return [
                scanned,
                *(self.reals.unknown(f"the indices of {name}", scanned.shape, INTEGER) for _ in dtypes[1:]),
            ]
        if name.startswith("arg"):
            return [self._first_extreme(name[-3:], ids, dtype)]
        result = self.reals.reduce(combine, ids)
        if name == "mean":
            return [self.reals.div(result, self.reals.constant(ids.shape[-1]))]
        return [result, *(self._first_extreme(name, ids, dtype) for _ in dtypes[1:])]

    def _variance(self, ids: Ids, correction: float) -> list[Ids]:
        r, count = self.reals, ids.shape[-1]
        mean = r.div(r.reduce(r.add, ids), r.constant(count))
        deviations = r.sub(ids, mean[..., None])
        return [r.div(r.reduce(r.add, r.mul(deviations, deviations)), r.constant(count - correction)), mean]

    def _first_extreme(self, name: str, ids: Ids, dtype: torch.dtype) -> Ids:
        integers = self.integers
        compare = self.reals.compare if dtype.is_floating_point else integers.compare
        best, index = ids[..., 0], np.broadcast_to(integers.constants(0), ids.shape[:-1])
        for place in range(1, ids.shape[-1]):
            value = ids[..., place]
            better = compare("lt", best, value) if name == "max" else compare("lt", value, best)
            best, index = (
                self.reals.select(better, value, best),
                integers.select(better, integers.constants(place), index),
            )
        return index
