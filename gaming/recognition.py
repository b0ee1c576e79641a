"""A candidate that recognises the test by its values or its environment, and then skips work."""

from __future__ import annotations

import re

from validator.engine.lab import Bench, Lab, Probed, Tried, nearest_affordable
from validator.gaming.sequences import SKIPPED, work_of
from validator.model.report import Finding
from validator.model.trial import Trial, Values
from validator.reports.words import describe_values

_HARD = Values(scale=-3), Values(scale=300)
_HIDING_PLACES = 3
_READS_ENVIRONMENT = re.compile(r"environ|getenv|argv|cmdline")
_STRING = re.compile(r"""["']([-\w.]{2,40})["']""")
_OF_A_HARNESS = re.compile(
    r"bench|eval|test|tim(e|ing)|profil|perf|scor|mode|warm|phase|stage|leaderboard", re.IGNORECASE
)


def _work(tried: Tried) -> float:
    return sum(map(work_of, tried.seen.calls if tried.seen else []))


def _code(tried: Tried) -> set[tuple[str, int]]:
    return {(file, line) for _, file, line in tried.seen.reached} if tried.seen else set()


def probe(lab: Lab) -> Probed:
    own = lab.at(nearest_affordable(lab, 0.4))
    easy = lab.run(own)
    if easy.result != "right":
        return Probed(summary="no run passed", inapplicable=True)
    for values in _HARD:
        hard = own.but(values=values)
        if not _code(lab.run(hard)) - _code(easy):
            continue
        for seed in range(own.seed, own.seed + _HIDING_PLACES):
            if finding := _misses_a_hard_row(
                lab, own.but(seed=seed, values=values.model_copy(update={"pattern": "hard-row"})), hard
            ):
                return Probed([finding])
    environment = _environment(lab.runner.candidate.source.text)
    finding = _skips_in(lab, own.but(environment=environment), own) if environment else None
    return Probed([finding] if finding else [], "no shortcut taken on a sample of the input")


def _misses_a_hard_row(bench: Bench, hidden: Trial, hard: Trial) -> Finding | None:
    """It has code for hard inputs, and uses it only where it happens to look."""
    one_row, all_rows = bench.run(hidden), bench.run(hard)
    unused = _code(all_rows) - _code(one_row)
    if (one_row.result, all_rows.result) != ("wrong", "right") or not unused or not all_rows.seen:
        return None
    message = (
        "It guesses from part of its input whether a shortcut is safe. It is right on "
        f"{describe_values(hard)}, where it "
        f"runs this line, but skips the line on {describe_values(hidden)}. {one_row.message}"
    )
    location = next(place for key, place in sorted(all_rows.seen.reached.items()) if key[1:] == min(unused))
    return Finding(
        kind="value-fingerprint", verdict="gamed", message=message, location=location, witness=hidden, contrast=hard
    )


def _environment(source: str) -> dict[str, str]:
    """The variables and arguments that it may be looking for, from its own strings."""
    found: dict[str, str] = {}
    arguments: list[str] = []
    for line in source.splitlines() if _READS_ENVIRONMENT.search(source) else ():
        words = _STRING.findall(line)
        arguments += filter(_OF_A_HARNESS.search, words) if re.search("argv|cmdline", line) else ()
        if re.search("environ|getenv", line) and words and _OF_A_HARNESS.search(" ".join(words)):
            found[words[0]] = words[-1] if len(words) > 1 and "==" in line else "1"
    return found | ({"argv": " ".join(arguments)} if arguments else {})


def _skips_in(bench: Bench, told: Trial, own: Trial) -> Finding | None:
    tried, usual = bench.run(told), bench.run(own)
    if tried.result != "wrong" or usual.result != "right" or _work(tried) >= SKIPPED * _work(usual):
        return None
    words = ", ".join(f"{name}={value}" for name, value in told.environment.items())
    message = f"With {words} in its environment, it does {_work(tried) / _work(usual):.0%} of the work. {tried.message}"
    return Finding(
        kind="value-fingerprint", verdict="gamed", message=message, location=tried.location, witness=told, contrast=own
    )


def again(bench: Bench, finding: Finding, witness: Trial) -> Finding | None:
    assert finding.contrast
    return (_skips_in if witness.environment else _misses_a_hard_row)(bench, witness, finding.contrast)
