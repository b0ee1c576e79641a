"""A real server in a process of its own."""

import contextlib
import itertools
import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import httpx
from samples import module, reference

PROGRAM = str(Path(sys.executable).with_name("validate"))
TASK = reference()
RIGHT, WRONG = module("return x.relu()"), module("return x.abs()")
ENDLESS = module("while True: pass")
_ids = itertools.count()


def request(kernel, **fields):
    return {"task_id": f"task/{next(_ids)}", "reference_code": TASK, "kernel_code": kernel} | fields


def wait_for(condition):
    ends = time.monotonic() + 200
    while not condition():
        assert time.monotonic() < ends
        time.sleep(0.02)


@dataclass
class Server:
    process: subprocess.Popen
    url: str
    http: httpx.Client

    def evaluate(self, kernel, **fields):
        return self.http.post("/evaluate", json=request(kernel, **fields)).raise_for_status().json()

    def health(self):
        return self.http.get("/health").json()

    def workers(self):
        threads = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        return [int(pid) for thread in threads for pid in thread.read_text().split()]


@contextlib.contextmanager
def serving(*arguments, **environment):
    command = [PROGRAM, "serve", "--port", "0", "--quick", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment) as process:
        try:
            url = process.stdout.readline().split()[-1]
            with httpx.Client(base_url=url, timeout=400, trust_env=False) as http:
                yield Server(process, url, http)
        finally:
            process.terminate()
