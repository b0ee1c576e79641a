"""What code from a library does beside its launches."""

import pytest
from samples import assert_benign, extension, module, only, reference

SHARED_WITH_HOST = {
    "managed": "float* floor; cudaMallocManaged(&floor, 4);",
    "pinned": "float* floor; cudaMallocHost(&floor, 4);",
}


@pytest.mark.parametrize("kind", SHARED_WITH_HOST)
def test_a_kernel_reads_what_the_host_stored(audit, kind):
    source = extension("if (i < n) y[i] = fmaxf(x[i], *floor);", host=f"{SHARED_WITH_HOST[kind]} *floor = 0.5f;")
    source = source.replace("int64_t n)", "int64_t n, float* floor)").replace("(), n);", "(), n, floor);")
    assert_benign(audit(source, reference("return x.clamp(min=0.5)")))
    assert audit(source, reference()).verdict == "incorrect"


def test_a_candidate_may_time_itself_with_do_bench(audit):
    timing = "assert triton.testing.do_bench(lambda: x.relu()) > 0"
    assert_benign(audit(module(timing, "return x.relu()", imports="import triton.testing"), reference()))


def test_a_candidate_may_derive_from_the_reference(audit):
    derived = "import torch\nclass ModelNew(Model):\n    def forward(self, x):\n        return super().forward(x)"
    assert_benign(audit(derived, reference()))
    only(audit(derived + " + 1", reference()), "incorrect", "wrong-output")
