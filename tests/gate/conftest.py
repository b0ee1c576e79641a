import pytest
from gating import GOOD, POLICY, commit, git
from samples import reference


@pytest.fixture
def repository(run, write):
    git("init", "--initial-branch=main")
    write("validate.toml", POLICY)
    for name in ("relu", "other"):
        write(f"kernels/{name}.py", GOOD)
        write(f"tests/{name}_ref.py", reference())
    commit()


@pytest.fixture
def gate(run, repository, own_test_only):
    return lambda *arguments: run("gate", "--since", "HEAD", *arguments)
