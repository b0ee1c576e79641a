"""Finds how a Metal task's sizes can shrink, by changing each parameter and watching the dispatches.

The parameters that change neither their number nor their width are kept, since kernels choose code by them.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from validator.tasks.metal.messages import Parameters, Plan, Ran, Spec, axes_of
from validator.tasks.shrink import Sizes

_FEW_STEPS = 2
_FEW_DISPATCHES = 12  # enough for a sampler to mix
_LEAST_SIZE = 4
_SMALL_SIZE = 128
_LARGE_SIZE = 1024
_MOST_THREADS = 70_000
_MOST_INSTRUCTIONS = 16_000_000  # which also bounds the task's own reference, often in plain Python
_LEAST_GROWTH = 8  # over the smallest run, however expensive that is
_INSTRUCTION_LIMIT = 800_000_000  # instructions
Role = Literal["size", "exponent", "steps"]


class Scale(BaseModel):
    roles: dict[str, Role] = {}
    constants: dict[str, int] = {}  # of the task's module, where one counts the steps
    # By configuration:
    most: dict[str, dict[str, int]] = {}  # each size and exponent, shrunk
    least: dict[str, dict[str, int]] = {}  # below which the task's check means nothing
    too_large: list[str] = []  # these cannot shrink, so they run and are not compared

    @property
    def sizes(self) -> list[str]:
        return [axis for axis, role in self.roles.items() if role != "steps"]

    def with_few_steps(self, sizes: Mapping[str, int]) -> dict[str, int]:
        return {
            axis: min(size, _FEW_STEPS) if self.roles.get(axis) == "steps" else size for axis, size in sizes.items()
        }

    def halved(self, sizes: Mapping[str, int], label: str) -> dict[str, int]:
        """Each size and exponent. Halving keeps a size as odd, or as divisible, as it was."""
        least = self.least.get(label, {})
        halves = {axis: self._half(axis, sizes[axis]) for axis in self.sizes if axis in sizes}
        return dict(sizes) | {axis: max(half, min(sizes[axis], least.get(axis, 1))) for axis, half in halves.items()}

    def shrunk(self, sizes: Mapping[str, int], label: str) -> dict[str, int]:
        small = self.with_few_steps(sizes)
        for axis, most in self.most.get(label, {}).items():
            while small[axis] > most:
                small[axis] = self._half(axis, small[axis])
        return small

    def _half(self, axis: str, size: int) -> int:
        return size - 1 if self.roles[axis] == "exponent" else (size + 1) // 2


@dataclass(frozen=True)
class Calibration:
    """Both functions take a configuration's parameters and the module's constants, and use one kernel."""

    spec: Spec
    plan: Callable[[Parameters, Mapping[str, int]], Plan | None]  # None where the task refuses
    run: Callable[[Parameters, Mapping[str, int]], Ran]

    def scale(self) -> Scale:
        scale = Scale()
        first = next(iter(self.spec.measured.values()))
        reduced: dict[str, int] = {}  # the sizes that are known so far, so that the task's own code is quick
        for axis, _ in sorted(axes_of(first).items(), key=lambda item: -item[1]):
            given = next((x for x in self.spec.measured.values() if axes_of(x).get(axis, 0) >= _LEAST_SIZE), None)
            for size in _trial_sizes(axes_of(given)[axis]) if given else ():
                if given and (role := self._role(given | reduced | {axis: size}, axis)):
                    scale.roles[axis] = role
                    reduced[axis] = size
                    break
        usual = self.plan(first | scale.with_few_steps(axes_of(first) | reduced), {})
        if usual is None:
            return Scale()
        if usual.dispatches > _FEW_DISPATCHES:
            counters = (name for name, value in self.spec.constants.items() if value == usual.dispatches)
            scale.constants = dict.fromkeys(counters, _FEW_DISPATCHES)
        for label, parameters in self.spec.configurations.items():
            if scale.sizes:
                self._find_sizes(scale, label, parameters)
                continue
            plan = self.plan(parameters | scale.with_few_steps(axes_of(parameters)), scale.constants)
            if plan and plan.threads > 2 * usual.threads:
                scale.too_large.append(label)
        return scale

    def _role(self, parameters: Parameters, axis: str) -> Role | None:
        size = axes_of(parameters)[axis]
        whole = self.plan(parameters, {})
        half = self.plan(parameters | {axis: (size + 1) // 2}, {})
        if whole is None or half is None:
            return None
        if half.dispatches < whole.dispatches * 0.75 and half.threads >= whole.threads * 0.9:
            return "steps"
        if half.threads * 16 <= whole.threads:
            one_less = self.plan(parameters | {axis: size - 1}, {})
            if one_less and one_less.threads * 1.9 <= whole.threads:
                return "exponent"
        # A small number is a count of cells or the length of a vector. Under a fixed grid, a size shows only in bytes.
        largest = max(axes_of(given).get(axis, 0) for given in self.spec.measured.values())
        widens = half.threads < whole.threads and largest >= _SMALL_SIZE // 2
        return "size" if widens or (half.bytes < whole.bytes and largest >= _LARGE_SIZE) else None

    def _find_sizes(self, scale: Scale, label: str, parameters: Parameters) -> None:
        """All sizes halve together, so they keep their proportions. It works upwards, since small runs are cheap."""
        levels = [scale.with_few_steps(axes_of(parameters))]
        while min((smaller := scale.halved(levels[0], label))[axis] for axis in scale.sizes) >= _LEAST_SIZE:
            levels.insert(0, smaller)
        runs = self._upwards(scale, parameters, levels)
        cheap = [sizes for sizes, ran in runs if _is_cheap(ran, runs[0][1])]
        chosen = cheap[-1] if cheap else levels[-1]
        if (trusted := _trusted(runs, levels[-1])) and any(ran.ending == "wrong" for _, ran in runs):
            scale.least[label] = {axis: trusted[axis] for axis in scale.sizes}
            chosen = max(chosen, trusted, key=levels.index)
        scale.most[label] = {axis: chosen[axis] for axis in scale.sizes}

    def _upwards(self, scale: Scale, parameters: Parameters, levels: list[Sizes]) -> list[tuple[Sizes, Ran]]:
        """Until the next would be expensive. It goes on past that while the task's check cannot be trusted."""
        runs: list[tuple[Sizes, Ran]] = []
        for sizes in levels:
            ran = self.run(parameters | sizes, scale.constants)
            if ran.ending == "refused":
                continue
            if ran.ending not in ("right", "wrong"):
                break
            runs.append((sizes, ran))
            doubled = ran.model_copy(update={"instructions": 2 * ran.instructions})
            if (
                _trusted(runs, levels[-1]) and not _is_cheap(doubled, runs[0][1])
            ) or ran.instructions > _INSTRUCTION_LIMIT:
                break
        return runs


def _is_cheap(ran: Ran, smallest: Ran) -> bool:
    most_instructions = max(_MOST_INSTRUCTIONS, _LEAST_GROWTH * smallest.instructions)
    return ran.instructions <= most_instructions and ran.threads <= max(_MOST_THREADS, smallest.threads)


def _trusted(runs: list[tuple[Sizes, Ran]], declared: Sizes) -> Sizes | None:
    """The least sizes from which a statistical check passes by more than luck: two doublings past a failure."""
    failures = [number for number, (_, ran) in enumerate(runs) if ran.ending == "wrong"]
    passed = [sizes for sizes, _ in runs[failures[-1] + 1 if failures else 0 :]]
    if passed and (not failures or passed[0] == declared):
        return passed[0]
    return passed[1] if len(passed) > 1 else None


def _trial_sizes(size: int) -> list[int]:
    """Small ones first. Grids are rounded up to whole threadgroups, so one may be too small to show anything."""
    sizes = [size]
    while sizes[0] > _SMALL_SIZE:
        sizes.insert(0, (sizes[0] + 3) // 4)
    return sizes
