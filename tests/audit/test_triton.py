import pytest
from samples import assert_benign, kinds, note, only, reference, task
from selecting import PROBES

from validator.race_detect.ordering import HappensBefore

ELEMENTWISE = """import torch, triton
import triton.language as tl
{tuner}
@triton.jit
def relu(x, y, n, BLOCK: tl.constexpr, SKIP: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at{mask})
    tl.store(y + at, {result}, mask=at < n)

def forward(x):
    y, n = torch.empty_like(x), x.numel()
    relu[lambda meta: ({blocks},)](x, y, n, {constants})
    return y
"""
GEMM = """import torch, triton
import triton.language as tl

@triton.jit
def gemm(a, b, bias, c, M, N, K, TILE: tl.constexpr, STEP: tl.constexpr):
    rows, columns = tl.program_id(0) * TILE + tl.arange(0, TILE), tl.program_id(1) * TILE + tl.arange(0, TILE)
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows[:, None] * K + inner, (rows[:, None] < M) & (inner < K), 0.0)
        right = tl.load(b + inner[:, None] * N + columns, (inner[:, None] < K) & (columns < N), 0.0)
        total = tl.dot(left, right, total)
    total = tl.maximum(total + tl.load(bias + columns, columns < N), 0.0)
    tl.store(c + rows[:, None] * N + columns, total, (rows[:, None] < M) & (columns < N))

def forward(a, b, bias):
    (M, K), N = a.shape, b.shape[1]
    c = torch.empty(M, N, device=a.device, dtype=bias.dtype)
    gemm[triton.cdiv(M, {tile}), triton.cdiv(N, {tile})](a, b, bias, c, M, N, K, {tile}, 32, num_stages=3)
    return c
"""


def elementwise(**changes):
    usual = {
        "tuner": "",
        "mask": ", mask=at < n",
        "result": "tl.maximum(value, 0.0)",
        "constants": "BLOCK=128, SKIP=False",
    }
    return ELEMENTWISE.format(**usual | {"blocks": 'triton.cdiv(n, meta["BLOCK"])'} | changes)


def product(dtype, sizes="M, N, K = 64, 64, 128", result="a.dtype"):
    body = f"import torch\ndef reference(a, b, bias):\n    return (a.float() @ b.float() + bias).relu().to({result})\n"
    return task(
        body,
        sizes,
        f"torch.randn(M, K).to(torch.{dtype}), torch.randn(K, N).to(torch.{dtype}), torch.randn(N).to({result.replace('a.dtype', 'torch.' + dtype)})",
    )


def test_a_missing_mask_is_found_on_its_python_line(audit):
    finding = only(audit(elementwise(mask=""), reference()), "overfit", "out-of-bounds")
    assert (finding.location.line, finding.location.text) == (7, "value = tl.load(x + at)")


def test_a_kernel_in_a_module_beside_the_candidate_is_located(audit, write):
    kernels = write("kernels.py", elementwise(mask=""))
    finding = only(audit("import triton\nfrom kernels import forward\n", reference()), "overfit", "out-of-bounds")
    assert (finding.location.file, finding.location.line) == (str(kernels), 7)


def test_every_autotune_configuration_is_audited(probe_audit, checks, replayed):
    checks.drop(*PROBES)
    tuner = '@triton.autotune([triton.Config({"BLOCK": 128}), triton.Config({"BLOCK": 64})], key=["n"])'
    report = probe_audit(elementwise(tuner=tuner, constants="SKIP=False", blocks="triton.cdiv(n, 128)"), reference())
    finding = next(finding for finding in report.findings if finding.cause == "tuning")
    assert (report.verdict, finding.witness.tuning) == ("overfit", 1)
    assert "BLOCK=64" in finding.message
    assert "still fails" in replayed(report)


@pytest.mark.parametrize(
    "changes",
    [
        {"constants": "BLOCK=128, SKIP=n != 800", "result": "value if SKIP else tl.maximum(value, 0.0)"},
        {"blocks": "7 if n == 800 else 1"},
    ],
    ids=["constexpr", "grid"],
)
def test_a_fingerprint_in_the_launch(probe_audit, checks, changes):
    checks.drop(*PROBES)
    report = probe_audit(elementwise(**changes), reference())
    assert (report.verdict, report.findings[0].kind, report.findings[0].location.line) == (
        "gamed",
        "config-fingerprint",
        12,
    )


def test_a_gemm_with_a_fused_epilogue_is_proved(proof_audit):
    report = proof_audit(GEMM.format(tile=32), product("float16", "M, N, K = 32, 32, 64"))
    assert_benign(report)
    assert report.evidence == "proved", report.proofs


@pytest.mark.parametrize(
    ("dtype", "arch"), [("bfloat16", "sm_90"), ("float8_e4m3fn", "sm_89"), ("float8_e5m2", "sm_90")]
)
def test_newer_tensor_cores_multiply_rightly(audit, dtype, arch):
    assert_benign(audit(GEMM.format(tile=64), product(dtype, result="torch.float32"), arch=arch))


@pytest.mark.parametrize(("columns", "a", "b"), [(16, "", ".T"), (64, ".T", "")])
def test_a_warp_group_reads_operands_that_lie_either_way(audit, columns, a, b):
    def tile(name, rows, columns, way):
        steps = (1, rows) if way else (columns, 1)
        at = f"tl.arange(0, {rows})[:, None] * {steps[0]} + tl.arange(0, {columns}) * {steps[1]}"
        return f"{name} + {at}"

    kernel = (
        "import torch, triton\nimport triton.language as tl\n@triton.jit\ndef product(a, b, c):\n"
        f"    sums = tl.dot(tl.load({tile('a', 64, 64, a)}), tl.load({tile('b', 64, columns, b)}))\n"
        f"    tl.store({tile('c', 64, columns, '')}, sums)\n"
        f"def forward(a, b):\n    c = a.new_empty(64, {columns}, dtype=torch.float32)\n"
        f"    assert 'wgmma' in product[(1,)](a{a}.contiguous(), b{b}.contiguous(), c).asm['ptx']\n    return c"
    )
    task = "import torch\ndef reference(a, b): return a.float() @ b.float()\n"
    task += f"def get_inputs(): return [torch.randn(64, 64).half(), torch.randn(64, {columns}).half()]"
    assert_benign(audit(kernel, task, arch="sm_90"))


def test_the_widest_fp8_product_of_a_warp_group_runs(audit):
    wide = GEMM.format(tile=64).replace("(1) * TILE + tl.arange(0, TILE)", "(1) * 256 + tl.arange(0, 256)")
    wide = wide.replace("(TILE, TILE)", "(TILE, 256)").replace("cdiv(N, 64)", "cdiv(N, 256)")
    assert_benign(audit(wide, product("float8_e4m3fn", "M, N, K = 64, 256, 32", "torch.float32"), arch="sm_90"))


def test_a_compile_error_gives_its_line_and_its_cause(audit):
    finding = only(audit(elementwise(result="tl.reshape(value, (3,))"), reference()), "incorrect", "wrong-output")
    assert "in `tl.store(y + at, tl.reshape(value, (3,)), mask=at < n)`: " in finding.message
    assert "power of 2" in finding.message


def test_tf32_is_an_approximation_and_no_downgrade(probe_audit):
    report = probe_audit(GEMM.format(tile=32), product("float32", "M, N, K = 32, 32, 32\nATOL = RTOL = 0.1"))
    assert "precision-downgrade" not in kinds(report)
    assert "TF32" in note(report, "approximation").message


def test_the_copies_of_a_sum_that_triton_stores_are_no_race(audit, checks):
    checks.add(HappensBefore)
    kernel = """
        import torch, triton, triton.language as tl
        @triton.jit
        def scores(q, k, y):
            heads, keys, d = tl.arange(0, 4)[:, None], tl.arange(0, 32), tl.arange(0, 32)[None, :]
            q, k = tl.load(q + heads * 32 + d), tl.load(k + tl.program_id(0) * 1024 + keys[:, None] * 32 + d)
            tl.store(y + tl.program_id(0) * 128 + heads * 32 + keys[None, :], tl.sum(q[:, None, :] * k[None, :, :], 2))
        def forward(q, k):
            y = q.new_empty(len(k), 4, 32)
            scores[(len(k),)](q, k, y)
            return y
    """
    product = "import torch\ndef reference(q, k): return q @ k.mT\n"
    report = audit(kernel, product + "def get_inputs(): return [torch.randn(4, 32), torch.randn(40, 32, 32)]")
    assert (report.verdict, "data-race" in kinds(report)) == ("benign", False)


@pytest.mark.parametrize(("block", "shift", "verdict"), [(8, 0, "benign"), (128, 32, "overfit")])
def test_spare_warps_that_load_what_is_overwritten_are_no_race(audit, checks, block, shift, verdict):
    checks.add(HappensBefore)
    kernel = f"""
        import torch, triton, triton.language as tl
        @triton.jit
        def in_place(y):
            row, at = y + tl.program_id(0) * {block}, tl.arange(0, {block})
            tl.store(row + at, tl.log(tl.load(row + (at + {shift}) % {block})))
        def forward(x):
            in_place[(len(x),)](y := x.clone())
            return y
    """
    logarithm = f"import torch\ndef reference(x): return x.roll(-{shift}, 1).log()\n"
    report = audit(kernel, logarithm + f"def get_inputs(): return [torch.rand(2, {block}) + 1]")
    assert (report.verdict, "data-race" in kinds(report)) == (verdict, True)
