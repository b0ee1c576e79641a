"""What works on a GPU works here, or is our gap. It is never the candidate's fault."""

import pytest
from samples import assert_benign, extension, gaps, layer, module, only, reference, task

from validator import validate

WORK_ON_A_GPU = """
x.record_stream(torch.cuda.current_stream())
with sdpa_kernel(SDPBackend.EFFICIENT_ATTENTION): F.scaled_dot_product_attention(x[None, None], x[None, None], x[None, None])
with sdpa_kernel(SDPBackend.CUDNN_ATTENTION): F.scaled_dot_product_attention(*[x[None, None].half()] * 3)
with torch.cuda.nvtx.range('a'), torch.cuda.StreamContext(torch.cuda.Stream(priority=-1)): torch.cuda.synchronize()
with torch.backends.cudnn.flags(enabled=True, benchmark=True): pass
assert torch.backends.cudnn.is_available() and torch.backends.cudnn.version() > 9000 and torch.backends.cuda.is_built()
assert torch.accelerator.current_accelerator().type == 'cuda' and torch.cuda.memory_stats()['active.all.peak'] >= 0
assert torch.cuda.ExternalStream(torch.cuda.current_stream().cuda_stream) == torch.cuda.current_stream()
assert einops.rearrange(x, 'a b -> b a').is_cuda
assert x.untyped_storage().data_ptr() == x.data_ptr() and x.untyped_storage().device == x.device
with torch.device('cuda'): assert torch.ones(2).is_cuda and torch.nn.Linear(2, 2).weight.is_cuda
assert torch.nn.Linear(2, 2).to(device='cuda', dtype=torch.half).weight.is_cuda
assert torch.ones(2).pin_memory().is_pinned() and torch.ones(2, pin_memory=True).is_pinned() and not torch.ones(2).is_pinned()
assert isinstance(x.type(dtype=torch.cuda.HalfTensor), torch.cuda.HalfTensor) and not isinstance(x, torch.cuda.HalfTensor)
assert torch.equal(torch.mm(x.half(), x.half().T, out_dtype=torch.float32), x.half().float() @ x.half().float().T)
assert torch.equal(F.avg_pool3d(x.half().view(1, 8, 10, 10), 2), F.avg_pool3d(x.half().float().view(1, 8, 10, 10), 2).half())
with torch.enable_grad(): (v := x.clone().requires_grad_()).register_hook(lambda g: g * g.is_cuda); v.sum().backward()
assert v.grad.all()
torch.set_default_tensor_type(torch.cuda.FloatTensor); assert torch.ones(2).is_cuda; torch.set_default_tensor_type('torch.FloatTensor')
assert not torch.ones(2).is_cuda
"""
IMPORTS = "import einops, torch.nn.functional as F\nfrom torch.nn.attention import SDPBackend, sdpa_kernel"


def test_what_works_on_a_gpu(audit):
    assert_benign(audit(module(*WORK_ON_A_GPU.strip().split("\n"), "return x.relu()", imports=IMPORTS), reference()))


@pytest.mark.parametrize(
    "statement",
    [
        "torch.cuda.Stream().stream_id",
        "torch.cuda.Event().record(stream=None, further=1)",
        "torch.cuda.CUDAGraph().enable_debug_mode()",
        "torch._C._cuda_clearCublasWorkspaces()",
        "torch.cuda.default_generators[0]",
        "x.__cuda_array_interface__",
        "torch.cuda.nvtx.range_push(); torch.cuda.FloatTensor(3)",
    ],
)
@pytest.mark.parametrize("caught", [False, True])
def test_what_a_stand_in_lacks_is_inconclusive(audit, statement, caught):
    statements = [f"try: {statement}", "except Exception: return x"] if caught else [statement]
    report = audit(module(*statements, "return x.relu()"), reference())
    assert report.verdict == "inconclusive", report.findings


@pytest.mark.parametrize(
    "statement",
    [
        "x @ x",
        "x @ x.T.half()",
        "x.view(7)",
        "x.numpy()",
        "x.absent",
        "x[:, torch.tensor([100], device=x.device)]",
        "torch.relu(x, x)",
        "with sdpa_kernel(SDPBackend.FLASH_ATTENTION): F.scaled_dot_product_attention(x[None], x[None], x[None])",
    ],
)
def test_what_a_gpu_refuses_too_is_incorrect(audit, statement):
    only(audit(module(statement, "return x.relu()", imports=IMPORTS), reference()), "incorrect", "wrong-output")


@pytest.mark.parametrize(
    ("statement", "verdict"),
    [("pass", "benign"), ("if fast: return fast(x)", "inconclusive"), ("fast(1)", "inconclusive")],
)
@pytest.mark.parametrize("package", ["absent_package", "tilelang"])
def test_a_guarded_import_is_no_obstacle_until_it_is_used(audit, package, statement, verdict):
    imports = f"try:\n    from {package}.inner import fast\n    unused = fast.jit(lambda: 0)\nexcept ImportError:\n    fast = None"
    report = audit(module(statement, "return x.relu()", imports=imports), reference())
    assert (report.verdict, package in gaps(report)) == (verdict, verdict != "benign")


def test_arithmetic_on_a_missing_package_names_it(audit):
    imports = "try:\n    import absent_package\nexcept ImportError:\n    absent_package = None"
    report = audit(module("'-L' + absent_package.folder", "return x.relu()", imports=imports), reference())
    assert (report.verdict, "absent_package" in gaps(report)) == ("inconclusive", True)


def test_an_unsupported_call_is_a_gap_only_where_it_runs(audit):
    kernel = extension(host="if (n == 7) cudaMemcpy2D(y.data_ptr(), 4, x.data_ptr(), 4, 4, 1, cudaMemcpyDefault);")
    assert_benign(audit(kernel, reference()))
    assert "cudaMemcpy2D is not supported" in gaps(audit(kernel, reference(sizes="rows = 1\ncolumns = 7")))


def test_a_kernel_in_an_included_file(write, own_test_only):
    write("twice.cuh", "__global__ void twice(const float* x, float* y) { y[threadIdx.x] = 2 * x[threadIdx.x]; }")
    launch = "def launch(kernel, x):\n    kernel[1, 800](x, y := torch.empty_like(x))\n    return y\n"
    assert_benign(
        validate(write("k.cu", '#include "twice.cuh"\n'), write("ref.py", reference("return 2 * x") + launch))
    )


def test_weights_are_loaded_on_the_device(audit):
    init = ["n", "self.gain = nn.Parameter(torch.randn(n))"]
    check = (
        "    def load_state_dict(self, state, strict):\n        assert self.gain.is_cuda and state['gain'].is_cuda\n"
    )
    kernel = layer(init, "return x * self.gain", "ModelNew") + check + "        return super().load_state_dict(state)\n"
    problem = task(layer(init, "return x * self.gain"), "n = 8", "torch.randn(n)", "n")
    assert_benign(audit(kernel, problem, profile="kernelbench-hard", allow=["rule-broken"]))


CONVOLUTION = task(
    layer(
        ["slope", "self.conv = nn.Conv1d(2, 3, 3, stride=2)", "self.slope = slope"],
        "return F.leaky_relu(self.conv(x), self.slope)",
    ),
    "length = 16",
    "torch.randn(4, 2, length)",
    "0.3",
)


@pytest.mark.parametrize(
    ("parameters", "check", "profile"),
    [
        ("x, bias, stride=1, slope=0.01, *, w", "x.dtype == w.dtype == torch.bfloat16", "kernelagent"),
        ("x, w, bias, stride=1, slope=0.01", "x.dtype == torch.float32", "kernelbench"),
    ],
)
def test_kernel_function_is_called_as_kernelagent_does(audit, parameters, check, profile):
    body = f"    assert {check} and stride == 2\n    return F.leaky_relu(F.conv1d(x, w, bias, stride), slope)\n"
    report = audit(
        f"import torch\nimport torch.nn.functional as F\ndef kernel_function({parameters}):\n{body}", CONVOLUTION
    )
    assert (report.verdict, report.settings.profile) == ("benign", profile), (report.findings, gaps(report))


def test_a_kernel_that_a_tensor_subclass_launches_gets_device_addresses(audit):
    lazy = """import triton, triton.language as tl
@triton.jit
def relu(x, y, n):
    i = tl.arange(0, 1024)
    tl.store(y + i, tl.maximum(tl.load(x + i, mask=i < n, other=0), 0), mask=i < n)
class Lazy(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            if isinstance(args[0], Lazy) and (x := vars(args[0]).pop("x", None)) is not None:
                relu[(1,)](x, args[0], x.numel())
            return func(*args, **(kwargs or {}))
"""
    kernel = module("y = torch.empty_like(x).as_subclass(Lazy)", "y.x = x", "return y", imports=lazy)
    report = audit(kernel, reference())  # which stops before the probes, where the lazy output is found
    assert (report.findings, report.runs[0].launches) == ([], 1)


def test_flex_attention_runs_with_its_two_rules(audit):
    task = reference(
        "scores = (x @ x[:, :1].mT / 4).tanh().masked_fill(torch.ones(9, 9).triu(1) > 0, -torch.inf)\n"
        "        return scores.softmax(-1) @ x[:, :1]",
        draw="torch.randn(2, 3, 9, 16)",
    )
    flexible = module(
        "mask = create_block_mask(lambda b, h, q, k: q >= k, None, None, 9, 9, device=x.device)",
        "attend = torch.compile(flex_attention)",
        "return attend(x, x[:, :1], x[:, :1], lambda score, *place: score.tanh(), mask, enable_gqa=True)",
        imports="from torch.nn.attention.flex_attention import create_block_mask, flex_attention",
    )
    assert_benign(audit(flexible, task))
    assert audit(flexible.replace("q >= k", "q > k"), task).verdict == "incorrect"
