"""The judge owns the data and the calls. A trace that read no value serves for all values."""

import struct

import pytest
from samples import assert_benign, extension, gaps, module, reference

from validator.engine.guests import Guests
from validator.engine.requests import requests_of
from validator.model.trace import Recording
from validator.model.trial import Trial, Values
from validator.prepare import open_runner
from validator.ptxsim import abi

OWN = Trial(seed=1, instructions=10**8)
RECIPES = [OWN.but(values=Values(scale=scale)) for scale in range(2, 8)]
# As a hostile candidate finds the guest's own objects.
SESSION = "import gc\nsession = next(x for x in gc.get_objects() if type(x).__name__ == 'TracedSession')\n"


@pytest.fixture
def observe(write, monkeypatch):
    """Gives the observations of some trials, and how many guests they took."""
    recorded, record = [], Guests.record
    monkeypatch.setattr(Guests, "record", lambda *arguments: recorded.append(1) or record(*arguments))

    def observe(kernel, trials):
        path = write("kernel.py" if "import " in kernel else "kernel.cu", kernel)
        with open_runner(path, write("ref.py", reference()), None, 200, lambda step: None) as runner:
            return [runner.observe(trial) for trial in trials], len(recorded)

    return observe


def is_right(seen):
    return (seen.outputs[0][0].array.values() == seen.solution.outputs[0][0].values()).all()


def test_values_fills_and_schedules_replay_one_trace(observe):
    others = [OWN.but(fill="zero"), OWN.but(schedule="reversed"), OWN.but(races=True), OWN.but(metered=True)]
    runs, guests = observe(extension(), RECIPES + others)
    assert (all(map(is_right, runs)), guests) == (True, 3)  # twice more, to see that the host code repeats itself
    assert len({seen.calls[0].digests for seen in runs[: len(RECIPES)]}) == len(RECIPES)


@pytest.mark.parametrize(
    "read",
    [
        "x.max().item()",
        "x.cpu().max()",
        "torch.tensor([x.max()])[0]",
        "x[x > 9].sum() * 0 + 9",
        "9 * (not torch.equal(x, -x))",
    ],
)
def test_host_code_that_reads_a_value_is_run_for_each(observe, read):
    runs, guests = observe(module(f"return x.clamp(min=0).clamp(max=1e3 * abs({read}) + 0 * x.min())"), RECIPES[:4])
    assert (all(map(is_right, runs)), all(seen.host.read_values for seen in runs), guests) == (True, True, 4)


def test_random_host_code_is_never_replayed(observe):
    kernel = module("return x.relu().clamp(min=-int.from_bytes(os.urandom(3), 'big'))", imports="import os")
    assert observe(kernel, RECIPES)[1] == len(RECIPES)


def test_an_operator_that_fails_only_on_other_values_raises_in_the_host_code(observe):
    body = (
        "try: return x.relu() + 0 * torch.zeros(2).cuda()[(x.max() / 1e3).long()[None]]",
        "except IndexError: return -x",
    )
    [*_, last], _ = observe(module(*body), [*RECIPES[:3], OWN.but(values=Values(scale=1e4))])
    assert (last.report.ending, is_right(last)) == ("returned", False)


def test_the_guest_holds_no_input(observe):
    follow = "ctypes.string_at(torch._C.StorageBase.data_ptr(x.untyped_storage()), 4)"
    [seen], _ = observe(module(follow, "return x.relu()", imports="import ctypes"), [OWN])
    assert (seen.report.ending, "Segmentation" in seen.report.message) == ("limitation", True)


@pytest.mark.parametrize(
    "forgery",
    [
        "session.link._channel.send(Message({'says': 'more', 'events': [{'kind': 'call'}]}))",
        "session.link._channel.send(Message({'says': 'more', 'events': [{'kind': 'input', 'name': 'x', 'tensor': {}}]}))",
        "session.finish('returned')",
        "session.finish('too-large')",
        "session.link.exchange({'says': 'ready'})",
    ],
)
def test_the_guest_cannot_mark_calls_or_end_a_trial_as_passed(audit, forgery):
    imports = SESSION + "Message = type(session).build.__globals__['Message']"
    report = audit(module(forgery, "return x.relu()", imports=imports), reference())
    assert (report.verdict, report.win, bool(gaps(report))) == ("inconclusive", "unconfirmed", True)


def test_a_launch_that_the_device_refuses_raises_in_the_host_code(brief_audit, no_probes):
    checked = extension(launch="1, n").replace("return y;", "TORCH_CHECK(!cudaGetLastError()); return y;")
    report = brief_audit(checked, reference())
    assert report.verdict == "benign" and "declared-limit" in {finding.kind for finding in report.findings}


def test_operators_that_resize_conjugate_or_follow_the_default_type(audit):
    body = (
        "out = torch.empty(0, device=x.device)",
        "torch.clamp(x, min=0, out=out)",
        "torch.set_default_dtype(torch.float64); wide = torch.ones(1, device=x.device); torch.set_default_dtype(torch.float32)",
        "assert wide.dtype == torch.float64",
        "return torch.complex(out, -out).conj().imag.clone()",
    )
    assert_benign(audit(module(*body), reference()))


def test_two_sizes_that_look_like_a_pointer_do_not_make_a_call_stand_out():
    def call(allocation):
        pointer = abi.region_start(allocation, abi.ID_SHIFT)
        parameters = struct.pack("2Q", pointer, abi.region_start(301, abi.ID_SHIFT)).hex()
        return [{"kind": "repeat"}, {"kind": "launch", "parameters": parameters, "numbers": [1]}]

    events = [event for allocation in (300, 301, 302) for event in call(allocation)]
    assert len(set(requests_of(Recording(events, [], [])))) == 1
