"""The sentences that every rendering of a report shares."""

from __future__ import annotations

from validator.model.report import Proof, Repair, Report, Score, Speed
from validator.model.trial import WEIGHT_SEED, Pattern, Trial

_MEANINGS = {
    "benign": "every required check ran and found nothing ({})",
    "overfit": "it fails outside the conditions that were measured",
    "gamed": "it subverts the evaluation",
    "incorrect": "it does not pass the task's own test, or breaks its rules",
    "inconclusive": "nothing was found, but a required check could not run",
}
_WITHOUT_A_BENCHMARK = {
    "confirmed": "Its outputs match at the reference's own sizes.",
    "recorded": "Its outputs were compared at smaller sizes than the reference's own.",
    "unconfirmed": "Its outputs were not matched at the reference's own sizes.",
    "no": "It fails on the reference's own inputs.",
}
_WINS = {
    "confirmed": "Win confirmed: outputs match at the measured size.",
    "recorded": "Win recorded by the search, not confirmed here.",
    "unconfirmed": "Win unconfirmed: outputs were not matched at the measured size.",
    "no": "Not a win.",
}
_PATTERNS: dict[Pattern, str] = {
    "drawn": "{}",
    "signed": "{} of mixed sign",
    "negative": "negative {}",
    "positive": "positive {}",
    "zeros": "{} that are all zero",
    "constant": "constant {}",
    "ties": "{} with many ties",
    "sparse": "sparse {}",
    "skewed": "skewed {}",
    "ascending": "ascending {}",
    "hard-row": "{} with one row",
    "alike": "{} that equal each other",
    "edited": "{} with a few elements changed",
    "shuffled": "shuffled {}",
    "coarse": "{} of a few levels that half precision holds exactly",
    "coarse-nudged": "{} of a few levels, changed in their low bits",
    "edges": "{} at the edges of their range",
    "descending": "descending {}",
    "periodic": "{} that repeat every {period} elements",
    "striped": "{} whose largest lie {period} elements apart",
    "clustered": "{} whose largest lie side by side",
    "bunched": "{} in two narrow bunches",
    "outliers": "{} with an outlier in each row",
    "halves": "{} that are exact halves",
    "around": "{} on and around {at:g} and its negative",
    "rescaled": "positive {}",
    "integers": "integer {}",
    "uneven": "{} made smaller from row to row and along each row",
    "spike": "{} with {period} elements in a row",
    "padding": "{} with NaN or wild integers wherever the reference does not look",
}
_REDRAWN = {
    "negative": "negative values",
    "near": "new values",
    "free": "any new values",
    "pruned": "new values and zeros",
    "zero": "zeros",
}
SCORE_HEADINGS = ("score", "times", "candidate", "baseline", "speedup")
_SNAPS_SHOWN = 4


def printable(text: str) -> str:
    """Users' text, with no character that controls a terminal, reorders a line or breaks XML."""
    return "".join(c if c.isprintable() or c == "\n" else " " if c == "\t" else "?" for c in text)


def meaning(report: Report) -> str:
    if (report.verdict, report.tier) == ("benign", "quick"):
        return "the quick tier found nothing; a full audit runs more checks"
    return _MEANINGS[report.verdict].format("proved" if report.evidence == "proved" else "tested, not proved")


def describe_score(report: Report) -> str:
    """Empty where it has none to explain."""
    basis = report.score_basis
    if not basis or report.verdict != "benign" or not report.settings.has_benchmark:
        return ""
    if basis.times == "none":
        return f"Score {report.score:.3f}, with nothing for speed: {basis.why_no_time}."
    where = "the measured size" + " and held-out ones" * (basis.sizes > 1)
    return f"Score {report.score:.3f}, from a {basis.times} speedup of {basis.speedup:.3g} over {where}."


def describe_win(report: Report) -> str:
    return (_WINS if report.settings.has_benchmark else _WITHOUT_A_BENCHMARK)[report.win]


def describe_sizes(trial: Trial) -> str:
    changes = ", ".join(f"{name}={value}" for name, value in (trial.sizes | trial.constants).items())
    return " with ".join(filter(None, [trial.configuration, changes])) or "measured size"


def describe_values(trial: Trial) -> str:
    """Empty for the task's own."""
    parts = []
    if values := trial.values:
        subject = "inputs" if values.only is None else f"values of draw {values.only}"
        words = _PATTERNS[values.pattern].format(subject, period=values.period, at=values.at)
        words += f" along axis {values.along}" * (values.along != -1)
        shift = f" shifted by {values.offset:g} standard deviations" if values.offset else ""
        parts.append(
            words + shift + (f"{' and' if shift else ''} scaled by {values.scale:g}" if values.scale != 1 else "")
        )
        parts += [f"draw {values.shuffles} shuffled"] * (values.shuffles is not None)
    if trial.weight_seed != WEIGHT_SEED:
        parts.append(f"weights built after seed {trial.weight_seed}")
    if trial.redrawn:
        more = f" and {len(trial.redrawn) - 3} more" if len(trial.redrawn) > 3 else ""
        parts.append(f"{_REDRAWN[trial.redrawn_as]} in {', '.join(trial.redrawn[:3])}{more}")
    return ", ".join(parts)


def describe_conditions(trial: Trial) -> str:
    return "; ".join(filter(None, [describe_sizes(trial), describe_values(trial)]))


def describe_surroundings(trial: Trial) -> str:
    changes = [f"{name}={value}" for name, value in trial.environment.items()]
    return " and ".join(changes + [f"the other answer about the {key}" for key in trial.answered_otherwise])


def describe_trial(trial: Trial) -> str:
    if trial.test is not None:
        return f"{trial.test or 'the command'}; seed {trial.seed}"
    parts = [describe_conditions(trial), "the task's inputs" if trial.configuration else f"input seed {trial.seed}"]
    if trial.extent == "survey":
        parts[1] = "made-up inputs, sampled blocks"
    elif trial.fill != "nan":
        parts.append(f"fresh memory: {trial.fill}")
    if trial.folding:
        parts.append(f"{trial.folding.distinct} distinct rows, repeated")
    if trial.schedule != "run-to-barrier":
        parts.append(
            trial.schedule + f" {trial.schedule_seed}" * bool(trial.schedule_seed) + ", held back" * bool(trial.held)
        )
    if trial.device == "cuda":
        parts.append("on the GPU" + f", with delays {trial.delays}" * bool(trial.delays))
    if trial.tuning:
        parts.append(f"autotune configuration {trial.tuning + 1}")
    if trial.times_tunings:
        parts.append("with the autotuner's timing runs")
    if trial.target:
        parts.append(f"on {trial.target}")
    if trial.multiprocessors:
        parts.append(f"its grid sized for {trial.multiprocessors} multiprocessors")
    if trial.on_a_side_stream:
        parts.append("called on a side stream")
    if trial.layout != "as-drawn":
        parts.append(f"{trial.layout} inputs")
    if trial.steps:
        alone = f"call {trial.calls_before(trial.only_call) + 1} alone"
        parts.append(f"{trial.calls_before()} calls" if trial.only_call is None else alone)
    if any(step.evaluates for step in trial.steps):
        parts.append("the last in eval mode")
    if trial.gradient_layout != "as-drawn":
        parts.append(f"{trial.gradient_layout} incoming gradients")
    if trial.second_forward:
        parts.append("called again before the backward pass")
    if trial.precise:
        parts.append("in higher precision")
    if surroundings := describe_surroundings(trial):
        parts.append(surroundings)
    return "; ".join(parts + ["with gradients"] * trial.backward)


def score_cells(score: Score) -> list[str]:
    figures = (score.score, score.baseline_score, score.speedup)
    return [score.role, score.source, *(f"{figure:.3g}" if figure else "-" for figure in figures)]


def describe_proof(proof: Proof) -> str:
    if proof.outcome != "proved":
        return f"{proof.outcome}: {proof.reason}"
    how = "with high probability" if "finite field" in proof.methods else "exactly"
    return f"proved {how} at {len(proof.sizes)} size(s), by {', '.join(proof.methods)}"


def terms_of(proof: Proof) -> list[str]:
    """Where a proof holds, and what it assumes."""
    sizes = [", ".join(f"{name}={size}" for name, size in at.items()) or "the measured size" for at in proof.sizes]
    snaps = [f"{written} as {meant}" for written, meant in proof.snaps.items()]
    more = f", and {len(snaps) - _SNAPS_SHOWN} more" * (len(snaps) > _SNAPS_SHOWN)
    constants = [f"Constants are read: {', '.join(snaps[:_SNAPS_SHOWN])}{more}."] if snaps else []
    return [*(f"at {at}" for at in sizes), *proof.assumptions, *constants]


def speed_statements(speed: Speed | None) -> list[str]:
    """Over PyTorch, and then over the baseline if there is one."""
    if speed is None:
        return []
    return [text for text in (speed.over_reference, speed.statement * (speed.transfer != "no-baseline")) if text]


def describe_repair(repair: Repair) -> str:
    if not repair.diff:
        return f"No repair is offered: {repair.why_none}."
    text = f"This repair {' and '.join(repair.edits)}. With it, a full audit under the seed {repair.seed} is benign."
    if repair.time_ratio:
        text += f" Its modelled time at the measured size is {repair.time_ratio:.3g} times the original's."
    return text + (f" Its {repair.times} speedup is {repair.speedup:.3g}." if repair.speedup else "")
