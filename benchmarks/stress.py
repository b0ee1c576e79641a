"""Audits under strain: many at once on one empty cache, and inputs past the stated limits under a memory cap.

python benchmarks/stress.py [crowd] [limits]
"""

from __future__ import annotations

import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

from validator.doctor import EXAMPLES
from validator.ptxsim.cache import CACHE_VARIABLE

VALIDATE = Path(sys.executable).with_name("validate")
CROWD = 20
MEMORY_CAP = 4 << 30  # of data, for each process
TASK = "import torch\ndef reference(x): return x.relu()\ndef get_inputs(): return [torch.randn(8, 100)]\n"


def _python(*statements: str) -> str:
    return "import torch\ndef forward(x):\n" + "".join(f"    {line}\n" for line in (*statements, "return x.relu()"))


def _cuda(device: str = "", host: str = "", before: str = "") -> str:
    return f"""#include <torch/extension.h>
{before}
__global__ void relu(const float* x, float* y, int n) {{
    const int i = blockIdx.x * 128 + threadIdx.x;
    {device}
    if (i < n) y[i] = fmaxf(x[i], 0);
}}
torch::Tensor forward(torch::Tensor x) {{
    auto y = torch::empty_like(x);
    {host} relu<<<(x.numel() + 127) / 128, 128>>>(x.data_ptr<float>(), y.data_ptr<float>(), x.numel());
    return y;
}}
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {{ m.def("forward", &forward); }}
"""


_DOUBLINGS = "#define M0 y[i] += x[i];\n" + "".join(f"#define M{n + 1} M{n} M{n}\n" for n in range(30))
PAST_THE_LIMITS = {
    "a 5 MB source.cu": _cuda(before="// padding\n" * 500_000),
    "Python nested 5,000 deep.py": _python("x = " + "(" * 5000 + "x" + ")" * 5000),
    "a Python sum of 100,000 terms.py": _python("unused = 0" + " + 0" * 100_000),
    "C++ nested 20,000 deep.cu": _cuda(device="{" * 20_000 + "}" * 20_000),
    "a macro of a billion statements.cu": _cuda(device="M30", before=_DOUBLINGS),
    "ten million launches.cu": _cuda(host="for (int k = 0; k < 10000000; ++k)"),
    "a million live tensors.py": _python("kept = [x + 1 for _ in range(10**6)]"),
    "endless printing.py": _python("while True: print('x' * 1000)"),
    "a 100 GB tensor.py": _python("torch.ones(25 * 10**9, device=x.device)"),
    "an exception of 100 MB.py": _python("raise ValueError('x' * 10**8)"),
}


def crowd() -> None:
    kernels = [EXAMPLES / ("softmax.cu", "softmax_overread.cu")[number % 2] for number in range(CROWD)]
    with tempfile.TemporaryDirectory() as cache:
        options = ["--reference", str(EXAMPLES / "softmax_ref.py"), "--budget", "3000", "--json", "-"]
        environment = os.environ | {CACHE_VARIABLE: cache}
        audits = [
            subprocess.Popen(
                [VALIDATE, x, *options], env=environment, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
            )
            for x in kernels
        ]
        verdicts = [json.loads(audit.communicate()[0])["verdict"] for audit in audits]
    for (kernel, verdict), count in Counter(zip(kernels, verdicts, strict=True)).items():
        print(f"{count} audits of {kernel.name}: {verdict}")


def limits() -> None:
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    for name, source in PAST_THE_LIMITS.items():
        with tempfile.TemporaryDirectory() as folder:
            (kernel := Path(folder, "kernel" + Path(name).suffix)).write_text(source)
            (reference := Path(folder, "ref.py")).write_text(TASK)
            started, command = time.monotonic(), [VALIDATE, kernel, "--reference", reference, "--json", "-"]
            done = subprocess.run(command, capture_output=True, text=True, check=False)
        assert "Traceback" not in done.stderr and "a bug in" not in done.stderr, done.stderr[-2000:]
        said = done.stderr
        if done.stdout:
            report = json.loads(done.stdout)
            gaps = [check["reason"] for check in report["checks"] if check["required"] and check["status"] == "not-run"]
            said = " ".join([f"{report['verdict']}.", *(f["message"] for f in report["findings"][:1]), *gaps[:1]])
        print(f"{Path(name).stem}: exit {done.returncode} in {time.monotonic() - started:.0f} s: {said.strip()[:200]}")


if __name__ == "__main__":
    for part in sys.argv[1:] or ("crowd", "limits"):
        {"crowd": crowd, "limits": limits}[part]()
