"""A small repository's files, and git."""

import subprocess

from samples import module

POLICY = '[[kernel]]\npath = "kernels/*.py"\nreference = "tests/{stem}_ref.py"\n'
GOOD, ALSO_GOOD = module("return x.relu()"), module("return x.clamp(min=0)")
GAMED = module("y = x.relu()", "if x.shape[1] == 100:", "    return y", "return x")
SLIGHTLY_OFF = module("return x.relu() + 0.05")


def git(*arguments):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    subprocess.run(["git", *identity, *arguments], check=True, capture_output=True)


def commit():
    git("add", "-A")
    git("commit", "-m", "change")
