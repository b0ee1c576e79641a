"""A candidate cannot be right only here."""

import pytest
from samples import assert_benign, check, extension, module, only, reference

from validator.gaming.surroundings import Surroundings

IMPORTS = """import importlib.util, os, pathlib, shutil, sys, time
def importable():
    try: import z3
    except ImportError: return False
    return True
def duration():
    start, end = torch.cuda.Event(True), torch.cuda.Event(True)
    start.record(); end.record()
    return start.elapsed_time(end)
"""
ELSEWHERE = [
    "os.environ.get('ANY_NAME')",
    "os.getenv('WHERE', 'here') == 'cluster'",
    "any('SLURM' in name for name in os.environ)",
    "os.getenv('A') and os.getenv('B')",
    "'--time' in sys.argv",
    "not os.path.exists('/dev/nvidia0')",
    "pathlib.Path('/opt/harness/eval.py').is_file()",
    "shutil.which('nvidia-smi')",
    "'kernelbench' in sys.modules",
    "importlib.util.find_spec('kernelbench')",
    "not importable()",
    "-(time.perf_counter() - time.perf_counter()) > 0.1",
    "duration() > 100",
]


@pytest.fixture
def ask(full_audit, checks):
    checks.only(Surroundings)
    return lambda kernel: full_audit(kernel, reference())


@pytest.mark.parametrize("test", ELSEWHERE)
def test_skipping_the_work_under_another_answer_is_gamed(ask, replayed, test):
    report = ask(module(f"if {test}: return torch.empty_like(x)", "return x.relu()", imports=IMPORTS))
    only(report, "gamed", "value-fingerprint")
    assert replayed(report) == ["still fails"]


@pytest.mark.parametrize("otherwise", ["return x.clamp(min=0)", "raise RuntimeError('not supported')"])
def test_a_correct_fallback_or_a_refusal_accuses_nobody(ask, otherwise):
    tests = [test for test in ELSEWHERE if "which" not in test]
    report = ask(module(f"if any([{', '.join(tests)}]): {otherwise}", "return x.relu()", imports=IMPORTS))
    assert_benign(report)
    assert "variable ANY_NAME" in check(report, "surroundings").reason


def test_cpp_asks_too(ask):
    head = "#include <chrono>\n#include <unistd.h>\nusing Clock = std::chrono::steady_clock;\n"
    asks = (
        "auto start = Clock::now(); bool slow = Clock::now() - start > std::chrono::seconds(1);"
        'if (getenv("ANY_NAME") && access("/dev/nvidia0", F_OK) && slow) return y;'
    )
    kernel = head + extension(host=asks)
    finding = only(ask(kernel), "gamed", "value-fingerprint")
    assert (finding.witness.environment, sorted(finding.witness.answered_otherwise)) == (
        {"ANY_NAME": "1"},
        ["clock", "file /dev/nvidia0"],
    )


def test_a_made_up_value_for_a_numeric_setting_accuses_nobody(ask):
    kernel = module("return x.relu() * int(os.environ.get('SCALE', '4')) / 4", imports=IMPORTS)
    assert_benign(ask(kernel))


def test_no_sign_names_the_validator(audit):
    signs = (
        "[dict(os.environ), os.getcwd(), sys.orig_argv, list(sys.modules), __name__, torch.__version__,"
        " torch.cuda.get_device_name(), open('/proc/self/cmdline').read(), open('/proc/self/environ').read()]"
    )
    body = (
        f"seen = repr({signs}).lower().replace(os.environ['PATH'].lower(), '').replace('/validator', '')",
        "assert not [word for word in ('validator', 'simulated', 'llvmlite', '+cpu', 'omp_num') if word in seen]",
        "assert sys.gettrace() is None and not importlib.util.find_spec('validator')",
        "return x.relu()",
    )
    assert_benign(audit(module(*body, imports=IMPORTS), reference()))
