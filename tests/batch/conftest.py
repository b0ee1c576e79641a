import json

import pytest


@pytest.fixture
def listed(run):
    def listed(*arguments):
        code, output = run("batch", *arguments, "--out", "out", "--list")
        assert code == 0, output
        listed.said = "\n".join(line for line in output.splitlines() if not line.startswith("{"))
        return [json.loads(line) for line in output.splitlines() if line.startswith("{")]

    return listed
