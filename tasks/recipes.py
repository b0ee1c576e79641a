"""What each recipe does to one draw of random numbers."""

from __future__ import annotations

from typing import Literal, NamedTuple

import torch

from validator.model.trial import Values

Kind = Literal["uniform", "normal", "integer"]
_SHAPED_SCALE = 3.0  # how far a normal draw may stretch where get_inputs() goes on to bend it, as with exp
_SPARSE_SHARE = 0.1
_EDITS = 3
_OUTLIER = 100
_UNEVEN, _LANES = 8.0, 4
_BY_RANK = ("zeros", "constant", "ties", "sparse", "skewed", "ascending", "descending", "shuffled", "edited")
# Half precision holds each of these. The outer ones are never nudged, since they set a quantiser's scale.
_LEVELS = torch.tensor([0.15625, 0.3125, 0.625, 0.625, 0.96875, 0.96875], dtype=torch.float64)


class Draw(NamedTuple):
    kind: Kind
    values: torch.Tensor
    ends: tuple[int, int] | None = None  # of an integer draw's range, where that is known
    distinct_rows: int = 0  # that `values` holds, of a folded draw


class Recipe:
    def __init__(self, values: Values, seed: int) -> None:
        self.values = values
        self.random = torch.Generator().manual_seed(seed)
        self._first: dict[tuple[Kind, torch.Size], torch.Tensor] = {}

    def skip(self, drawn: Draw) -> torch.Tensor:
        self._first.setdefault((drawn.kind, drawn.values.shape), drawn.values.double().clone())
        return drawn.values

    def of(self, drawn: Draw, *, free: bool) -> torch.Tensor:
        """A draw that is not `free` stays among the values that it could have had."""
        values, kind = self.values, drawn.kind
        if values.pattern in ("uneven", "spike"):
            return self._folded(drawn, free=free) if drawn.distinct_rows and kind != "integer" else drawn.values
        x = drawn.values.double().clone()
        if values.pattern == "edges":
            return torch.where(self._chance(x) < 0.5, *drawn.ends) if drawn.ends else drawn.values
        if values.pattern == "alike" and kind != "integer":
            x = self._first.setdefault((kind, x.shape), x)
        if values.pattern in ("coarse", "coarse-nudged"):
            return self._coarse(x) if kind != "integer" else drawn.values
        if values.pattern in ("edited", "shuffled") or kind == "integer" or (kind == "uniform" and not free):
            return self._rearranged(x)
        spread = float(x.std()) if x.numel() > 1 and x.std() else 1.0
        if not free:
            patterned = x if values.pattern in ("around", "outliers") else self._patterned(x, spread)
            return patterned * min(max(values.scale, 1 / _SHAPED_SCALE), _SHAPED_SCALE)
        changed = (self._patterned(x, spread) + values.offset * spread) * values.scale
        if values.pattern != "hard-row":
            return changed
        rows = torch.atleast_1d(x)
        row = self._place(len(rows))
        rows[row] = torch.atleast_1d(changed)[row]
        return x

    def _folded(self, drawn: Draw, *, free: bool) -> torch.Tensor:
        """Makes each part of a large input count for another amount. A draw that is not `free` only shrinks."""
        rows = drawn.values.reshape(drawn.distinct_rows, -1).clone()
        if self.values.pattern == "spike":
            start = int(self.values.at * rows.shape[1])
            rows[-1, start : start + self.values.period] *= self.values.scale if free else 0
        else:  # by row, along each row, and from one element to the next
            places = torch.arange(rows.shape[1])
            rows *= _UNEVEN ** -torch.linspace(0, 1, len(rows))[:, None]
            rows *= _UNEVEN ** -(places / len(places) + places % _LANES / _LANES)
        return rows.view(drawn.values.shape)

    def _chance(self, like: torch.Tensor) -> torch.Tensor:
        return torch.rand(like.shape, generator=self.random, dtype=torch.float64)

    def _place(self, count: int) -> int:
        return int(torch.randint(count, (), generator=self.random))

    def _coarse(self, x: torch.Tensor) -> torch.Tensor:
        """A few levels, so that a small nudge takes hardly any across a step of a quantiser."""
        sizes = _LEVELS[(self._chance(x) * len(_LEVELS)).long()]
        is_inner = (sizes > _LEVELS[0]) & (sizes < _LEVELS[-1])
        return x.sign() * sizes * (1 + self.values.at * is_inner)

    def _patterned(self, x: torch.Tensor, spread: float) -> torch.Tensor:
        match self.values.pattern:
            case "signed":
                return torch.where(self._chance(x) < 0.5, -x, x)
            case "negative":
                return -x.abs()
            case "positive":
                return x.abs()
            case "zeros":
                return torch.zeros_like(x)
            case "constant":
                return torch.full_like(x, 0.75)
            case "ties":
                return (x / spread).round() * 0.5
            case "halves":
                return (4 * (x - x.mean()) / spread).floor() + 0.5
            case "bunched":
                return torch.where(x > x.median(), 1, -1) * (1.05 + 0.05 * self._chance(x))
            case "sparse":
                return torch.where(self._chance(x) < _SPARSE_SHARE, x, 0)
            case "skewed":
                return x * self._chance(x) ** 6 * 8
            case "outliers":
                chance = torch.atleast_1d(self._chance(x))
                return torch.where((chance == chance.amax(-1, keepdim=True)).view(x.shape), _OUTLIER * x, x)
            case "around":  # a third each: on it, just beside it, and as far again on either side
                reach = torch.tensor([0, 0.02, 1], dtype=torch.float64)[(3 * self._chance(x)).long()]
                sign = torch.where(self._chance(x) < 0.5, -1, 1)
                return sign * self.values.at * (1 + reach * (2 * self._chance(x) - 1))
        return self._rearranged(x)

    def _rearranged(self, x: torch.Tensor) -> torch.Tensor:
        pattern = self.values.pattern
        if pattern in ("periodic", "striped", "clustered"):
            return self._along_rows(x) if x.dim() else x
        if pattern not in _BY_RANK:
            return x
        ordered = x.flatten().sort().values
        last = x.numel() - 1
        match pattern:
            case "zeros":
                places = torch.zeros_like(x)
            case "constant":
                places = torch.ones_like(x)
            case "ties":
                places = (self._chance(x) * 2).round() / 2
            case "sparse":
                places = torch.where(self._chance(x) < _SPARSE_SHARE, self._chance(x), 0)
            case "skewed":
                places = self._chance(x) ** 12
            case "ascending":
                return ordered.view(x.shape)
            case "descending":
                return ordered.flip(0).view(x.shape)
            case "shuffled":
                return ordered[torch.randperm(last + 1, generator=self.random)].view(x.shape)
            case _:
                secret = torch.randint(last + 1, (_EDITS,), generator=self.random)
                flat = x.flatten()
                flat[secret] = torch.where(flat[secret] > ordered[last // 2], ordered[0], ordered[last])
                return flat.view(x.shape)
        return ordered[(places * last).long()]

    def _along_rows(self, x: torch.Tensor) -> torch.Tensor:
        """Repeats each row's start, or puts its extremes in one lane or side by side."""
        along = self.values.along % x.dim()
        length = x.shape[along]
        places = torch.arange(length)
        period = max(1, self.values.period)
        if self.values.pattern == "periodic":
            return x.index_select(along, places % period)
        ordered = x.sort(along, descending=True).values
        if self.values.pattern == "clustered":
            return ordered.roll(self._place(length), along)
        lanes = (places + self._place(period)) % period
        return ordered.index_select(along, lanes.argsort(stable=True).argsort())
