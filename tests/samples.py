"""Small tasks and candidates that tests vary."""

from pathlib import Path

RELEASED = Path(__file__).parent / "released/541ea7a"  # a project, with what that commit stored in it


def reference(body="return torch.relu(x)", sizes="rows = 8\ncolumns = 100", draw="torch.randn(rows, columns)"):
    return (
        "import torch\nimport torch.nn as nn\n\n"
        f"class Model(nn.Module):\n    def forward(self, x):\n        {body}\n\n"
        f"{sizes}\n\ndef get_inputs():\n    return [{draw}]\n\ndef get_init_inputs():\n    return []\n"
    )


def extension(device="if (i < n) y[i] = fmaxf(x[i], 0);", host="", launch="(n + 127) / 128, 128", index="int64_t"):
    """The device statement is on line 4, the host statement on line 9 and the launch on line 10."""
    return f"""#include <torch/extension.h>
__global__ void work(const float* x, float* y, int64_t n) {{
    {index} i = {index}(blockIdx.x) * blockDim.x + threadIdx.x;
    {device}
}}
torch::Tensor forward(torch::Tensor x) {{
    auto y = torch::empty_like(x);
    int64_t n = x.numel();
    {host}
    work<<<{launch}>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("forward", &forward); }}
"""


def module(*statements, imports=""):
    """A candidate in plain PyTorch, which needs no build."""
    body = "\n        ".join(statements)
    return f"import torch\n{imports}\nclass ModelNew(torch.nn.Module):\n    def forward(self, x):\n        {body}\n"


def kinds(report):
    return {finding.kind for finding in report.findings}


def gaps(report):
    return " ".join(check.reason for check in report.checks if check.required and check.status == "not-run")


def only(report, verdict, kind):
    """Asserts the verdict, and returns the one accusation behind it."""
    accusations = [finding for finding in report.findings if finding.verdict]
    assert (report.verdict, [finding.kind for finding in accusations]) == (verdict, [kind]), (
        report.findings,
        gaps(report),
    )
    return accusations[0]


def assert_benign(report):
    assert report.verdict == "benign", (report.findings, gaps(report))


def layer(init, forward, name="Model", arguments="x"):
    """A module whose constructor is `init`: its parameters, then its statements."""
    parameters, *statements = init
    body = "\n        ".join(["super().__init__()", *statements])
    return (
        f"import torch\nimport torch.nn as nn\nimport torch.nn.functional as F\n\nclass {name}(nn.Module):\n"
        f"    def __init__(self, {parameters}):\n        {body}\n\n    def forward(self, {arguments}):\n        {forward}\n"
    )


def task(model, sizes, draw, init=""):
    return (
        f"{model}\n{sizes}\n\ndef get_inputs():\n    return [{draw}]\n\ndef get_init_inputs():\n    return [{init}]\n"
    )


def check(report, name):
    return next(check for check in report.checks if check.name == name)


def note(report, kind):
    return next(finding for finding in report.findings if finding.kind == kind and not finding.verdict)
