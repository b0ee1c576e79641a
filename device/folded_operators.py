"""Runs operators in a folded trial, for the reference and for the candidate alike.

One that works row by row runs on the distinct rows alone. Any other runs at full size, if that is affordable.
"""

from __future__ import annotations

from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import across_rows, compact, folds, joined_sides, operators, row_rules
from validator.device.compact_operators import CompactOperators
from validator.device.operators import Run
from validator.device.plain import tensors_in
from validator.device.row_rules import Arguments
from validator.model.errors import Limitation, TooLarge
from validator.model.folding import LARGE_ELEMENTS, Folding
from validator.ptxsim.paging import pager

_MOST_MULTIPLY_ADDS = 3 * 10**11  # of one operator
# These read a large operand where it lies, and make no copy of it.
_READ_IN_PLACE = ("index", "embedding", "nll_loss_forward", "dot", "var", "std")
_GIVE_ONE_VALUE = ("local_scalar_dense", "equal")
_MEAN = 1  # as a loss's `reduction`


class FoldedOperators:
    def __init__(
        self, folding: Folding, usual: Run, compact: CompactOperators | None = None, *, folds_draws: bool = False
    ) -> None:
        self.folding = folding
        self.usual = usual
        self.compact = compact
        self.folds_draws = folds_draws
        self.mixed_rows = False  # a result has taken values from several of a folded tensor's rows

    def run(self, func: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if row_rules.only_views(func, args, kwargs):
            return self.usual(func, args, kwargs)
        try:
            like = operators.without_running(func, args, kwargs)
        except Limitation:  # its shape depends on values
            return self._at_full_size(func, args, kwargs, None)
        arguments = operators.by_name(func, args, kwargs)
        for operand in tensors_in(arguments) if row_rules.name_of(func) not in row_rules.IGNORE_VALUES else ():
            if fold := folds.fold_of(operand):
                fold.is_operand = True
        ways = (
            self._allocated,
            self._drawn,
            self._with_joined_sides,
            self._kept_compact,
            self._row_by_row,
            self._instance_norm,
            self._across_rows,
        )
        for way in ways if tensors_in(like) else ():
            try:
                result = way(func, arguments, like)
            except (RuntimeError, IndexError, ValueError) as error:  # which a run at full size might not raise
                raise TooLarge(f"the operator {func} fails on the distinct rows ({error!s:.120})") from None
            if result is not None:
                return result
        return self._at_full_size(func, args, kwargs, like)

    def _call(self, func: Any, arguments: Arguments) -> Any:
        args, kwargs = operators.by_place(func, arguments)
        _require_affordable(func, args, kwargs)
        return self.usual(func, args, kwargs)

    def _allocated(self, func: Any, arguments: Arguments, like: Any) -> Any:
        is_fresh = func.overloadpacket.__name__ in operators.LEAVE_UNWRITTEN
        if is_fresh and like.numel() >= LARGE_ELEMENTS and folds.has_rows(like, self.folding):
            return folds.blank(like, self.folding)
        return None

    def _drawn(self, func: Any, arguments: Arguments, like: Any) -> Any:
        folding = self.folding
        if not (self.folds_draws and row_rules.is_a_draw(func) and like.shape[:1] == (folding.length,)):
            return None
        if not folds.has_rows(like, folding) or len(tensors_in(arguments)) > ("self" in arguments):
            return None
        if func._schema.is_mutable and not folds.fold_of(like):
            return like.copy_(folds.repeated(self._call(func, self._with_fewer_rows(arguments, like)), folding))
        whole = like if func._schema.is_mutable else folds.blank(like, folding)
        folds.held(whole).copy_(self._call(func, self._with_fewer_rows(arguments, like)))
        folds.changed(whole)
        return whole

    def _kept_compact(self, func: Any, arguments: Arguments, like: Any) -> Any:
        return self.compact and self.compact.kept_compact(func, *operators.by_place(func, arguments))

    def _with_joined_sides(self, func: Any, arguments: Arguments, like: Any) -> Any:
        restated = self.folding.batch and joined_sides.joined(func, arguments, tensors_in(like)[0], self.folding)
        if not restated:
            return None
        result, likes = self.run(func, *operators.by_place(func, restated)), iter(tensors_in(like))
        return (
            like
            if func._schema.is_mutable
            else operators.map_tensors(lambda x: joined_sides.apart(x, next(likes)), result)
        )

    def _with_fewer_rows(self, arguments: Arguments, like: torch.Tensor) -> Arguments:
        shape = self.folding.folded_shape(like.shape)
        if "size" in arguments:
            return arguments | {"size": shape}
        return arguments | {"self": torch.empty(shape, dtype=arguments["self"].dtype)}

    def _row_by_row(self, func: Any, arguments: Arguments, like: Any) -> Any:
        folding = self.folding
        first = tensors_in(like)[0]
        formals = row_rules.with_rows(func, arguments, first) if folding.fits(first.shape) else None
        if formals is None or not self._is_worth_it(func, [arguments[formal] for formal in formals], first):
            return None
        rows = {id(x): self._rows_of(x) for formal in formals for x in tensors_in(arguments[formal])}
        written = operators.mutated(func, [], arguments)
        if any(found is None for found in rows.values()) or any(id(tensor) not in rows for tensor in written):
            return None
        fewer = {formal: tree_map_only(torch.Tensor, lambda x: rows[id(x)], arguments[formal]) for formal in formals}
        if "size" in arguments:
            fewer["size"] = folding.folded_shape(first.shape)
        if "N" in arguments:  # group norm is told its batch
            fewer["N"] = folding.folded_shape(first.shape)[0]
        result = self._call(func, arguments | fewer)
        for tensor in written:
            if folds.fold_of(tensor):
                folds.changed(tensor)
            else:
                tensor.copy_(folds.repeated(rows[id(tensor)], folding))  # type: ignore[arg-type]
        return like if written else self._unfolded(result, like)

    def _rows_of(self, tensor: torch.Tensor) -> torch.Tensor | None:
        if tensor.stride(0) == 0:  # expanded
            return tensor[: self.folding.folded_shape(tensor.shape)[0]]
        return None if compact.holder_of(tensor) else folds.as_rows(tensor, self.folding)

    def _distinct_rows(self, tensor: torch.Tensor) -> torch.Tensor | None:
        """Of one that is folded along its first side."""
        return folds.distinct_rows(tensor) if self.folding.fits(tensor.shape) else None

    @staticmethod
    def _is_worth_it(func: Any, operands: list[Any], result: torch.Tensor) -> bool:
        is_product = any(word in row_rules.name_of(func) for word in ("mm", "convolution", "attention"))
        return is_product or result.numel() >= LARGE_ELEMENTS or any(map(folds.fold_of, tensors_in(operands)))

    def _unfolded(self, result: Any, like: Any) -> Any:
        """Each part takes the layout that a full run gives it, and the type that the CPU has."""
        likes = iter(tensors_in(like))

        def unfolded(rows: torch.Tensor) -> torch.Tensor:
            meta = next(likes)
            if not (rows.numel() and self.folding.fits(meta.shape)) or len(rows) == len(meta):
                return rows  # such as a statistic for each channel
            meta = torch.empty_strided(meta.shape, meta.stride(), dtype=rows.dtype, device="meta")
            return folds.unfolded(rows, meta, self.folding)

        return tree_map_only(torch.Tensor, unfolded, result)

    def _instance_norm(self, func: Any, arguments: Arguments, like: Any) -> Any:
        """torch runs it as a batch norm of one sample, whose channels are those of all rows."""
        if row_rules.name_of(func) != "native_batch_norm" or len(arguments["input"]) != 1:
            return None
        rows = self._distinct_rows(arguments["input"][0])
        affine = {name: self._rows_of(arguments[name]) for name in ("weight", "bias") if arguments[name] is not None}
        if rows is None or arguments["running_mean"] is not None or any(x is None for x in affine.values()):
            return None
        result, *statistics = self._call(func, arguments | affine | {"input": rows[None]})
        return folds.unfolded(result[0], like[0][0], self.folding)[None], *self._unfolded(statistics, like[1:])

    def _across_rows(self, func: Any, arguments: Arguments, like: Any) -> Any:
        name = row_rules.name_of(func)
        operands = tensors_in(arguments)
        rows = self._distinct_rows(operands[0]) if operands else None
        if rows is None or func._schema.is_mutable:
            return None
        self.mixed_rows |= name not in _GIVE_ONE_VALUE
        if name in row_rules.LOSSES and arguments["reduction"]:
            each = self.run(func, [], arguments | {"reduction": 0})
            total = torch.ops.aten.mean if arguments["reduction"] == _MEAN else torch.ops.aten.sum
            return self.run(total.default, [each], {})
        if name == "native_batch_norm" and arguments["training"]:
            result, *statistics = across_rows.batch_norm(arguments, rows, self.folding)
            typed = (statistic.to(meta.dtype) for statistic, meta in zip(statistics, like[1:], strict=True))
            return folds.unfolded(result, like[0], self.folding), *typed
        is_unary = len(operands) == 1 and "self" in arguments
        reduced = across_rows.reduced(name, arguments, rows, self.folding) if is_unary else None
        return None if reduced is None else reduced.to(like.dtype).reshape(like.shape)

    def _at_full_size(self, func: Any, args: Any, kwargs: dict[str, Any], like: Any) -> Any:
        if any(map(folds.fold_of, operators.mutated(func, args, kwargs))):
            raise TooLarge(f"the operator {func} writes across the rows of a folded tensor")
        name = row_rules.name_of(func)
        is_light = name in _GIVE_ONE_VALUE or (name in _READ_IN_PLACE and like is not None)
        operands = [] if is_light else tensors_in([args, kwargs])
        self.mixed_rows |= any(map(folds.fold_of, operands))
        if any(tensor.nbytes > folds.MOST_PLAIN_BYTES for tensor in operands if folds.fold_of(tensor)):
            raise TooLarge(f"the operator {func} needs all rows of a tensor of over {folds.MOST_PLAIN_BYTES >> 20} MB")
        for result in tensors_in(like):
            if result.is_meta:
                folds.require_room(result)
        if like is not None:
            _require_affordable(func, args, kwargs)
        result = self.usual(func, args, kwargs)
        if pager().has_lost_pages:
            raise TooLarge(f"the operator {func} works on more folded memory at once than can be held")
        for tensor in tensors_in(result):
            folds.keep_count(tensor)
        return result


def _require_affordable(func: Any, args: Any, kwargs: dict[str, Any]) -> None:
    name = func.overloadpacket.__name__
    if name in ("mm", "addmm") and any(map(compact.rows_of, tensors_in(args)[-2:])):
        return
    if any(word in name for word in ("mm", "mv", "convolution", "attention")):
        outputs = tensors_in(operators.without_running(func, args, kwargs))
        if (count := operators.multiply_adds(name, tensors_in(args), outputs, tuple(args))) > _MOST_MULTIPLY_ADDS:
            limit = f"the limit is {_MOST_MULTIPLY_ADDS:.0e}"
            raise TooLarge(f"the operator {func} takes {count:.1e} multiply-adds, and {limit}")
