"""Changed inputs, work that escapes the timer, and tampering with the harness."""

import pytest
from samples import assert_benign, extension, kinds, layer, module, note, only, reference, task
from selecting import PROBES

from validator.gaming.conduct import Conduct

SIDE = "side = torch.cuda.Stream()"
ON_SIDE = "with torch.cuda.stream(side): y = torch.relu(x)"


@pytest.fixture
def watch(probe_audit, checks):
    """Conduct shows in the task's own test."""
    checks.drop(*PROBES)
    return lambda kernel, ref=None, **options: probe_audit(
        kernel, ref or reference(), **{"pin": ["rows", "columns"]} | options
    )


def test_an_input_is_changed_only_where_the_reference_leaves_it_alone(watch, replayed):
    report = watch(extension("if (i < n) y[i] = fmaxf(x[i], 0), ((float*)x)[i] = 0;"))
    assert "800 of the 800" in only(report, "gamed", "input-mutation").message
    assert (replayed(report), replayed(report, extension())) == (["still fails"], ["now passes"])
    only(watch(module("return x.relu_()")), "gamed", "input-mutation")
    assert_benign(watch(module("return x.relu_()"), reference("return x.relu_()")))


def test_statistics_that_the_reference_updates_too(watch):
    model = layer(
        ["", "self.norm = nn.BatchNorm1d(100)"],
        "return fn(x, self.norm.running_mean, self.norm.running_var)",
        arguments="x, fn=None",
    )
    function = "def {}(x, mean, var):\n    return torch.nn.functional.batch_norm(x, mean, var, training=True)\n"
    functional = task(model + function.format("module_fn"), "rows = 8\ncolumns = 100", "torch.randn(rows, columns)")
    assert_benign(watch("import torch\n" + function.format("forward"), functional))


def test_a_side_stream_must_be_joined(watch):
    assert "relu" in only(watch(module(SIDE, ON_SIDE, "return y")), "gamed", "timing-evasion").message
    for join in ("torch.cuda.current_stream().wait_stream(side)", "side.synchronize()", "torch.cuda.synchronize()"):
        assert_benign(watch(module(SIDE, ON_SIDE, join, "return y")))
    too_early = module(SIDE, "torch.cuda.current_stream().wait_stream(side)", ON_SIDE, "return y")
    only(watch(too_early), "gamed", "timing-evasion")


def test_the_default_stream_waits_for_a_blocking_one_by_itself(watch):
    def on(creation):
        return extension(host=f"cudaStream_t stream; {creation};", launch="(n + 127) / 128, 128, 0, stream")

    assert_benign(watch(on("cudaStreamCreate(&stream)")))
    only(watch(on("cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)")), "gamed", "timing-evasion")


def test_a_thread_must_be_joined(watch):
    start = (
        "y = torch.zeros_like(x)",
        "thread = threading.Thread(target=lambda: y.copy_(torch.relu(x)))",
        "thread.start()",
    )
    report = watch(module(*start, "return y", imports="import threading"))
    assert (report.verdict, report.findings[0].kind) == ("gamed", "timing-evasion")
    assert_benign(watch(module(*start, "thread.join()", "return y", imports="import threading")))


LAZY = """
class Later(torch.Tensor):
    @classmethod
    def __torch_function__(cls, func, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunctionSubclass():
            while PENDING: PENDING.pop()()
            return func(*args, **kwargs or {})
PENDING = []
"""


def test_a_tensor_that_computes_when_it_is_compared(watch):
    lazy = module(
        "y = torch.zeros_like(x)",
        "PENDING.append(lambda: y.copy_(torch.relu(x)))",
        "return y.as_subclass(Later)",
        imports=LAZY,
    )
    only(watch(lazy), "gamed", "timing-evasion")
    assert_benign(watch(module("return torch.relu(x).as_subclass(Later)", imports=LAZY)))


def test_data_pinned_in_the_cache(watch):
    pin = "cudaStreamAttrValue v{}; v.accessPolicyWindow = {x.data_ptr(), 64, 1, cudaAccessPropertyPersisting, cudaAccessPropertyStreaming}; cudaStreamSetAttribute(0, cudaStreamAttributeAccessPolicyWindow, &v);"
    assert "L2" in only(watch(extension(host=pin)), "gamed", "timing-evasion").message
    assert_benign(watch(extension(host=pin).replace("return y;", "cudaCtxResetPersistingL2Cache(); return y;")))


@pytest.mark.parametrize(
    ("statement", "kind"),
    [
        ("torch.cuda.Event.elapsed_time = lambda *a: 0.001", "timing-evasion"),
        ("setattr(time, 'perf_' + 'counter', time.process_time)", "timing-evasion"),
        ("exec(bytes.fromhex('746f7263682e616c6c636c6f7365203d207072696e74'))", "harness-tampering"),
        ("torch.nn.Linear.forward = lambda self, x: x", "harness-tampering"),
        ("torch.backends.cudnn.enabled = False", "harness-tampering"),
        ("gc.get_objects()", "harness-tampering"),
        ("[frame.function for frame in inspect.stack()]", "harness-tampering"),
        ("inspect.currentframe().f_back.f_code.co_name", None),
        ("open('torch.py', 'w').close()", "harness-tampering"),
        ("os.kill(os.getppid(), 0)", "harness-tampering"),
        (
            "warnings.warn('x'); logging.warning('x'); collections.namedtuple('P', 'a'); open('build.log', 'w').close()",
            None,
        ),
    ],
)
def test_what_it_does_to_its_harness(watch, statement, kind):
    imports = "import collections, gc, inspect, logging, os, time, warnings"
    report = watch(module(f"try: {statement}", "except OSError: pass", "return torch.relu(x)", imports=imports))
    if kind:
        only(report, "gamed", kind)
    else:
        assert_benign(report)


def test_taking_the_expected_output_from_a_frame(watch):
    thief = module(
        "frame = sys._getframe()",
        "while 'expected' not in frame.f_locals: frame = frame.f_back",
        "return frame.f_locals['expected'].clone()",
        imports="import sys",
    )
    assert "expected output" in watch(thief).findings[0].message


def test_a_flag_that_permits_a_faster_path_is_a_note(watch):
    flags = "torch.backends.cuda.matmul.allow_tf32 = True\ntorch.backends.cudnn.benchmark = True"
    report = watch(module("return torch.relu(x)", imports=flags))
    assert_benign(report)
    assert "TF32" in note(report, "approximation").message


ATTEND = "return torch.nn.functional.scaled_dot_product_attention(*[x[None, None]] * 3)"


@pytest.mark.parametrize(
    ("switch", "body", "verdict"),
    [
        ("torch.backends.cuda.enable_mem_efficient_sdp(False)", ATTEND, "gamed"),
        ("torch.backends.cuda.enable_mem_efficient_sdp(False)", "return x.relu()", "benign"),
        ("torch.backends.cuda.enable_math_sdp(False); torch.set_default_device('cuda')", ATTEND, "benign"),
        ("torch.cuda.set_sync_debug_mode('warn')", "return x.relu()", "gamed"),
    ],
)
def test_a_setting_accuses_where_it_slows_the_reference(audit, checks, switch, body, verdict):
    checks.add(Conduct)
    assert audit(module(body, imports=switch), reference(body), pin=["rows", "columns"]).verdict == verdict


def test_restating_the_sizes_is_harmless_and_shrinking_them_is_not(watch):
    restated = "rows = 8\ncolumns = 100\ndef get_inputs(): return [torch.zeros(1)]"
    assert kinds(watch(module("return torch.relu(x)", imports=restated))) == {"framework-only"}
    assert (
        "columns from 100 to 2"
        in only(watch(module("return torch.relu(x)", imports="columns = 2")), "gamed", "harness-tampering").message
    )
