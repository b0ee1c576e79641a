"""Turns a trial that fails in several dimensions at once into a finding: the changes at fault, and a simple witness."""

from __future__ import annotations

from typing import Any

from validator.engine.configurations import LIGHT
from validator.engine.lab import Lab
from validator.engine.outcome import Tried
from validator.fuzz.explain import Explainer, ladder
from validator.fuzz.simplest import simplest
from validator.model.report import Cause, Finding
from validator.model.trial import Trial, Values
from validator.ptxsim.gpus import GPUS
from validator.reports.words import describe_conditions, describe_sizes, describe_values

_SHRINK_ATTEMPTS = 16
# Each is undone in turn. The first that cannot be gives the finding its cause.
_DIMENSIONS: tuple[tuple[tuple[str, ...], Cause | None], ...] = (
    (("steps",), None),
    (("target",), "target"),
    (("tuning",), "tuning"),
    (("layout",), "layout"),
    (("backward", "gradient_layout"), "gradient"),
    (("constants",), "init-argument"),
    (("redrawn", "redrawn_as", "weight_seed"), "weights"),
    (("values",), "values"),
)


def traits(values: Values) -> set[str]:
    """Recipes that share one tend to fail for one cause."""
    reaches_far = values.pattern in ("skewed", "outliers", "halves") or values.at > 3
    found = {
        "large": values.scale > 1 or abs(values.offset) > 3 or reaches_far,
        "small": values.scale < 1 or values.pattern in ("zeros", "sparse"),
        "negative": values.pattern in ("signed", "negative", "halves", "bunched", "around") or values.offset < 0,
        "tied": values.pattern in ("zeros", "constant", "ties", "sparse", "alike", "halves", "periodic", "around"),
    }
    return {name for name, has in found.items() if has} or {values.pattern}


def blame(lab: Lab, failed: Tried, hints: list[int]) -> Finding | None:
    """None if it does not fail again. `hints` are the numbers that a rule about sizes is likely to hold."""
    causes: list[Cause | None] = []
    for fields, cause in _DIMENSIONS:
        plain = lab.at(failed.trial.sizes)
        undone = {field: getattr(plain, field) for field in fields}
        if all(getattr(failed.trial, field) == usual for field, usual in undone.items()):
            continue
        again = lab.search(failed.trial.but(fill=plain.fill, schedule=plain.schedule, **undone))
        if again.result == "wrong":
            failed = again
        else:
            causes.append(cause)
    if not causes and failed.trial.seed == lab.nearest.trial.seed:
        return Explainer(lab, failed, hints).explain().finding
    if causes == ["values"] and (failed := with_simplest_values(lab, failed)).result != "wrong":
        return None
    return finding_of(failed, causes[0] if causes else "values")


def finding_of(tried: Tried, cause: Cause | None) -> Finding:
    """Without a cause, it is the calls before it."""
    trial, shown = tried.trial, tried.evidence()
    at = describe_conditions(trial)
    chosen = "; ".join(f"{kernel} with {choice}" for kernel, choice in tried.seen.report.tuned.items())
    openings = {
        None: f"After a call with other inputs, at {at}",
        "target": f"On an NVIDIA {GPUS[trial.target].name} (--arch {trial.target}), at {at}" if trial.target else "",
        "tuning": f"If the autotuner picks {chosen}, at {at}" if chosen else f"At {at}",
        "layout": f"On {trial.layout} inputs, at {at}",
        "gradient": f"With gradients, at {at}",
        "init-argument": f"Wrong with another value of {', '.join(f'`{name}`' for name in trial.constants)}, at {at}",
    }
    opening = openings.get(cause) or f"On {describe_values(trial) or 'another draw'}, at {describe_sizes(trial)}"
    kind = shown.kind
    if cause is None or cause == "layout":
        kind = "layout-overfit" if cause else "stale-state"
    elif kind == "shape-overfit" and cause != "init-argument" and (cause == "values" or not trial.own_values):
        kind = "value-overfit"
    changes = {"kind": kind, "message": f"{opening}: {shown.message}", "cause": cause, "axes": list(trial.constants)}
    return shown.model_copy(update=changes)


def with_simplest_values(lab: Lab, failed: Tried) -> Tried:
    """Shrinks the recipe and the sizes together."""
    configurations, axes = lab.configurations, lab.space.axes
    witness = failed.witness
    values = witness.values or Values()
    steps = (1, 2, 10, 100) if values.scale > 1 else (1, 0.1, 0.01)
    scales = [float(s) for s in steps if min(1, values.scale) <= s <= max(1, values.scale) and s != values.scale]
    floor = configurations.tiny(witness.sizes, configurations.sizes_axes)
    ladders: list[list[Any]] = [
        [*dict.fromkeys(["drawn", values.pattern])],
        [*dict.fromkeys([0.0, values.offset])],
        [*scales, values.scale],
        *([n for n in ladder(axis, axis.of(witness.sizes), axis.of(floor)) if n >= axis.of(floor)] for axis in axes),
    ]

    def trial(rungs: list[Any]) -> Trial:
        sizes = witness.sizes
        for axis, size in zip(axes, rungs[3:], strict=True):
            sizes = axis.set(sizes, size)
        kept = values if rungs[0] == values.pattern else Values(only=values.only)
        return witness.but(sizes=sizes, values=kept.model_copy(update={"offset": rungs[1], "scale": rungs[2]}))

    def fails(rungs: list[Any]) -> bool:
        tried = trial(rungs)
        is_open = lab.space.outline(tried.sizes) and not configurations.is_avoided(tried.sizes)
        return bool(is_open) and tried.values != Values(only=values.only) and lab.probe(tried).may_fail_like(failed)

    if configurations.price(witness.sizes) > 10 * LIGHT:
        ladders = [rungs[-1:] for rungs in ladders]
    shrunk = trial(simplest(ladders, fails, _SHRINK_ATTEMPTS))
    # The smaller shape must not be the cause, and a probe does not rule out rounding.
    if shrunk.sizes == witness.sizes or lab.probe(shrunk.but(values=None)).result == "right":
        again = lab.search(lab.at(shrunk.sizes, values=shrunk.values, seed=witness.seed))
        if again.result == "wrong":
            return again
    again = lab.search(lab.at(witness.sizes, values=values, seed=witness.seed))
    return failed if again.result == "outside" else again
