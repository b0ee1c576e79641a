"""The host's time never counts as the device's."""

import pytest
import torch

from validator.device import plain
from validator.hardware import rounds
from validator.hardware.simulated import SimulatedPort
from validator.model import trace
from validator.model.errors import Limitation

EMPTY_CALL = [trace.Call(), trace.Return(outputs=[])]


class Impatient(SimulatedPort):
    """Its wait ends before the host has queued a call, unless it is told to wait."""

    def __init__(self, ever_waits):
        super().__init__()
        self.ever_waits, self.waits = ever_waits, False

    def start_clock(self, hold_seconds):
        self.waits = self.ever_waits and hold_seconds > 0

    def is_held(self, started):
        return self.waits

    def stop_clock(self, started, after):
        return 1.0 if self.waits else 100.0


def test_a_call_for_which_the_device_stood_idle_is_no_sample():
    side = rounds.Side(EMPTY_CALL, [], [], checked=[[]])
    side.round(port := Impatient(ever_waits=True))
    assert side.samples == []
    side.round(port)
    assert side.samples == [1.0]


def test_a_trace_that_cannot_be_queued_ahead_has_no_time():
    with pytest.raises(Limitation, match="waits for the host"):
        rounds.measure(Impatient(ever_waits=False), [rounds.Side(EMPTY_CALL, [], [])], 1, 5)


def test_a_read_of_a_value_is_not_repeated_while_the_clock_runs(monkeypatch):
    blobs = []
    number = plain.encode_tensor(torch.ones(()), blobs)
    read = trace.Operator(name="_local_scalar_dense.default", args=[number], kwargs={}, to_device=True, stream=0)
    monkeypatch.setattr("validator.hardware.operators.run", lambda *arguments: pytest.fail("it would block"))
    side = rounds.Side([trace.Call(), read, trace.Return(outputs=[])], [], blobs)
    side.warm_up(SimulatedPort())
    assert side.checked == [[]]
