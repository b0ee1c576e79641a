import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from validator.frontends import cache
from validator.frontends.metal.build import request_for
from validator.frontends.metal.rewrite import to_cuda
from validator.frontends.metal.tokens import Malformed
from validator.model.trial import Trial
from validator.ptxsim.memory import Memory
from validator.ptxsim.program import Program
from validator.sandbox.budget import Budget
from validator.tasks.metal.execution import Execution

TOUR = Path(__file__).with_name("tour.metal").read_text()


def built(text):
    return cache.build(request_for(text), Budget(300), lambda message: None)


@pytest.mark.parametrize("version", ["usual", "rolled"])
def test_the_language_means_what_it_does_on_metal(version):
    result, library = built(TOUR)
    assert (result.status, result.message) == ("built", "")
    program = Program(json.loads(library)[version], Memory())
    execution = Execution(program, Trial(seed=0, instructions=10**8))
    device, i = execution.device, np.arange(80)
    ramp = np.arange(64, dtype=np.float32)
    arrays = [
        np.zeros((80, 16), np.uint32),
        np.zeros(1, np.uint32),
        np.stack([i, i + 1, i + 2], 1).astype(np.float32),
        ramp,
    ]
    buffers = [device.newBufferWithBytes_length_options_(array.tobytes(), array.nbytes, 0) for array in arrays]
    pipeline, commands = device.newComputePipelineStateWithFunction_error_("tour", None)[0], device.commandBuffer()
    encoder = commands.computeCommandEncoder()
    encoder.setComputePipelineState_(pipeline)
    for index, buffer in enumerate(buffers):
        encoder.setBuffer_offset_atIndex_(buffer, 0, index)
    encoder.setThreadgroupMemoryLength_atIndex_(256, 0)
    encoder.dispatchThreads_threadsPerThreadgroup_((80, 1, 1), (pipeline.maxTotalThreadsPerThreadgroup(), 1, 1))
    commands.commit()
    out, counter = (buffer.allocation.data.view(np.uint32) for buffer in buffers[:2])
    trailing_zeros = np.log2((i + 1) & -(i + 1))
    expected = [
        2 * ((i + 0.5) + 10 * (i + 1.5) + 200 * i + 2000 * (i + 1)),
        1 << (i + 30) % 32,
        6 + i + 5 + i % 3 + 2 * i + i // 64 * 64,
        (i % 3 > 0) * np.bincount(i // 32, i % 3 > 0)[i // 32],
        (i + 1) * (i % 8 == 0),
        2 * (i % 32),
        i + 1000 * trailing_zeros + 1_500_000,
        1 + (i > i % 4),
        np.float16(2049 + i).astype(float) + 1,
        np.where(i < 64, 64, 16),
        i * 0 + 1,
    ]
    np.testing.assert_array_equal(out.reshape(80, 16).T[:11], expected)
    np.testing.assert_array_equal(out[13::16], 41 * (i % 7) + 1000 * ((4 * i >> i % 2) + (i >> i % 2)))
    product = ramp.reshape(8, 8) @ ramp.reshape(8, 8).T + np.eye(8)
    np.testing.assert_array_equal(out.reshape(80, 16)[:32, 11:13].reshape(8, 8), product)
    assert (counter[0], execution.launches[0].result.faults) == (i.sum(), [])


@pytest.mark.parametrize(
    ("text", "line"), [("#define A 1\n\n\nvoid f() { (]; }", 4), ("/*\n*/ void f() {" + "(" * 500, 2)]
)
def test_malformed_source_is_refused_on_its_line(text, line):
    result, _ = built(text)
    assert (result.status, result.line) == ("undecided", line)


@settings(max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.integers(0, len(TOUR)),
            st.integers(0, 12),
            st.sampled_from(
                ["", *"<>;,=&*:\"'.", "kernel ", "threadgroup ", "constant ", "template", "()", "{}", "[[]]"]
            ),
        ),
        max_size=4,
    )
)
def test_any_text_keeps_its_lines_or_is_refused(edits):
    text = TOUR
    for place, length, inserted in edits:
        text = text[:place] + inserted + text[place + length :]
    try:
        assert to_cuda(text).count("\n") == text.count("\n")
    except Malformed as error:
        assert 1 <= error.line <= text.count("\n") + 1
