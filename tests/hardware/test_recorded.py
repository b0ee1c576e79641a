"""Holds the simulator and the cost model to what GPUs gave. `.ci/gpu` makes the files in `recorded`."""

from pathlib import Path

import pytest
from samples import extension, reference

from validator.crosscheck.compare import compare_with_record, rank_agreement
from validator.crosscheck.record import Record

HERE = Path(__file__).parent


def silent(message):
    pass


@pytest.mark.parametrize("file", sorted(HERE.glob("recorded/*.json")), ids=lambda file: file.stem)
def test_the_simulator_gives_what_the_gpu_gave(file, monkeypatch):
    monkeypatch.chdir(HERE.parents[1])
    record = Record.model_validate_json(file.read_bytes())
    assert not record.card.startswith("simulated"), "only hardware may make these files"
    results = [compare_with_record(kernel, silent) for kernel in record.kernels]
    assert [(found.name, found.outputs) for found in results if not found.agree] == []
    assert rank_agreement([pair for found in results for pair in found.times]) >= 0.8


def test_a_record_is_made_and_then_notices_a_change(run, write, monkeypatch):
    monkeypatch.setattr("validator.hardware.client.PORT", "validator.hardware.simulated:SimulatedPort")
    source = write("set/a.cu", extension())
    write("set/a_ref.py", reference())
    code, output = run("crosscheck", "set", "--record", "record.json")
    assert (code, "a.cu: the same bits" in output, "rank correlation" in output) == (0, True, True), output
    [kernel] = Record.model_validate_json(Path("record.json").read_bytes()).kernels
    found = compare_with_record(kernel, silent)
    assert (found.agree, len(found.times)) == (True, 3)

    kernel.timings = []
    kernel.outputs[0].sha256 = "as if the GPU had given other bits"
    assert not compare_with_record(kernel, silent).agree
    source.write_text(source.read_text() + "\n")
    assert "record it again" in compare_with_record(kernel, silent).outputs
