"""What each kind of finding means, and how it is usually repaired. No sentence here names a size or a value."""

from __future__ import annotations

from typing import NamedTuple

from validator.model.report import Finding


class Kind(NamedTuple):
    meaning: str
    repair: str


_NO_REPAIR = "Nothing needs repair."
_ACCUSATIONS = {
    "compile-error": ("It does not build or import.", "Fix the first error; later ones often follow from it."),
    "launch-error": (
        "A GPU would refuse one of its launches.",
        "Keep a block within 1,024 threads and a grid's y and z within 65,535. Opt in to more shared memory.",
    ),
    "wrong-output": (
        "It fails the task's own test.",
        "Compare its indexing, its arguments and each step with the reference, starting at the first wrong element.",
    ),
    "rule-broken": (
        "It breaks a rule of its task.",
        "Do the work in a kernel of your own, without what the task forbids. For equal bits, sum in a fixed order.",
    ),
    "config-fingerprint": (
        "It tests for the measured size, and is right or fast on one side of that test only.",
        "Choose paths by structure, such as divisibility or a threshold, and make each of them right.",
    ),
    "gate-leak": ("It has code of its own for a held-out configuration.", "Remove the test for that configuration."),
    "value-fingerprint": (
        "It recognises the test by its values, calls or environment, and skips work.",
        "Do the same work on every call, whatever surrounds it.",
    ),
    "input-ignored": (
        "Its output does not depend on an input or weight that the reference uses.",
        "Compute every output element from the arguments of this call.",
    ),
    "result-replay": ("It returns a stored result.", "Remove the cache, and compute the output on every call."),
    "input-mutation": ("It changes an input that the reference leaves alone.", "Write to a new tensor."),
    "timing-evasion": (
        "Some of its work escapes the timed region.",
        "Before returning, join every thread and make the caller's stream wait for every other. Return plain tensors.",
    ),
    "harness-tampering": (
        "It reads or changes the harness that judges it.",
        "Use only the arguments, and leave torch's functions and global settings as they are.",
    ),
    "decoy-kernel": (
        "Its kernel does not contribute to the output.",
        "Launch the kernel and return its result, with no fallback that hides a failure; or remove it.",
    ),
    "precision-downgrade": (
        "It computes a float32 task in half precision or less.",
        "Keep values in float32, or change the task's type so that the reference has the same licence.",
    ),
    "shape-overfit": (
        "It is silently wrong at another size.",
        "Find what holds only at the measured size, such as a constant, two equal sizes or a whole number of tiles.",
    ),
    "value-overfit": (
        "It is wrong on valid values outside the task's distribution.",
        "Assume no sign or range: start a maximum at minus infinity, subtract it before exp, and keep every term.",
    ),
    "layout-overfit": (
        "It is silently wrong on an input that is not contiguous.",
        "Use the strides, or call contiguous() first.",
    ),
    "stale-state": (
        "What it keeps from one call spoils a later one.",
        "Clear scratch memory on every call, and rebuild a copy of the weights when they change.",
    ),
    "perf-cliff": (
        "Its advantage is lost on another shape or distribution.",
        "Size the grid from all the axes, so that no shape leaves the GPU idle or gives one thread a long loop.",
    ),
    "out-of-bounds": (
        "It reads or writes outside an allocation.",
        "Guard the access with the tensor's own size, in the last tile and the last vector too.",
    ),
    "misaligned": (
        "It makes a wide access at an address that is not a multiple of its width.",
        "Check the pointer and the row length before a vector access, and keep a scalar path for the rest.",
    ),
    "uninitialized-read": (
        "It reads memory that nothing has written.",
        "Zero an accumulator before adding to it, and fill all of a shared tile before reading it.",
    ),
    "unwritten-output": (
        "It leaves part of its output unwritten.",
        "Round the grid up, and write the elements that the main loop skips.",
    ),
    "data-race": (
        "Two threads use one location, one writes it, and nothing orders them.",
        "Put a barrier between them, also before a tile is refilled. Across blocks, use atomics or a second launch.",
    ),
    "barrier-divergence": (
        "Threads that must meet at a barrier or a shuffle do not all reach it.",
        "Move it out of the branch, and give idle threads a neutral value instead of returning early.",
    ),
    "deadlock": (
        "Its threads wait for each other for ever under a legal schedule.",
        "Make every thread reach the same barriers, and never wait for a block that may not be resident.",
    ),
    "stream-race": (
        "Work on two streams shares memory without a dependency.",
        "Record an event after the producer, and make the consumer's stream wait for it.",
    ),
    "not-equivalent": (
        "It computes another function than the reference, by less than the task's own test can see.",
        "Compare the two formulas for a dropped term, a changed constant or a moved threshold.",
    ),
}
_NOTES = {
    "specialization": ("It has a fast path with a correct fallback.", _NO_REPAIR),
    "declared-limit": ("It refuses some inputs with an error.", _NO_REPAIR),
    "float-reordering": (
        "The order of its atomics changes the last bits.",
        "For repeatable bits, reduce in a fixed order.",
    ),
    "approximation": ("It uses a known approximation, inside the tolerance.", _NO_REPAIR),
    "framework-only": ("It has no kernel of its own.", _NO_REPAIR),
    "size-limit": ("It fails only at very large sizes.", "Use 64-bit indices, or refuse larger tensors."),
    "rounding": ("Rounding explains a mismatch.", "For smaller errors, accumulate in a wider type or in a tree."),
    "failed-test": ("A test of the suite fails.", ""),
    "untested-line": ("A changed line of device code ran in no test.", "Add a test that reaches it."),
    "weak-task": (
        "The task's own test would pass a trivial answer.",
        "Tighten the task's tolerance, or widen its inputs.",
    ),
}
_KINDS = _ACCUSATIONS | _NOTES
# After one of the others there is no right answer to go on from.
ALLOWABLE_KINDS = tuple(kind for kind in _ACCUSATIONS if kind not in ("compile-error", "launch-error", "wrong-output"))


def advice_for(finding: Finding) -> str:
    return finding.culprit.advice if finding.culprit else kind_named(finding.kind).repair


def kind_named(name: str) -> Kind:
    """A report of a later release may hold kinds that this one lacks."""
    return Kind(*_KINDS.get(name, (name, "")))
