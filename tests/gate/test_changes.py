"""Which kernels a change reaches, and under whose rules they are audited."""

import json
import sys
import types
from pathlib import Path

import pytest
import yaml
from gating import ALSO_GOOD, GOOD, POLICY, SLIGHTLY_OFF, commit, git
from samples import extension, module, reference

from validator.sandbox.lookups import lookups_in

SCALED = "return x.relu() * FACTOR"
BY_COMPUTED_NAME = "import importlib\nFACTOR = importlib.import_module('fac' + 'tor').FACTOR"


def test_a_cuda_file_that_is_loaded_by_a_computed_name(gate, write):
    loader = "from pathlib import Path\nfrom torch.utils.cpp_extension import load\n"
    loader += "built = load('candidate', [str(Path(__file__).with_suffix('.cu'))])"
    write("kernels/relu.py", module("return built.forward(x)", imports=loader))
    write("kernels/relu.cu", extension())
    commit()
    write("unrelated.py", "x = 1")
    assert "0 audit(s)" in gate()[1]
    write("kernels/relu.cu", extension("if (i < n) y[i] = x[i];"))
    code, output = gate()
    assert (code, "1 audit(s), 1 failing; 1 kernel(s) unchanged" in output) == (1, True)


@pytest.mark.parametrize("installed", ["on the path", "by a hook"])
def test_a_package_of_the_repository(gate, write, tmp_path, monkeypatch, installed):
    write("src/library/__init__.py", "")
    write("src/library/factors.py", "FACTOR = 1")
    if installed == "on the path":
        monkeypatch.setattr(sys, "path", [*sys.path, str(tmp_path / "src")])
    else:
        hook = types.SimpleNamespace(MAPPING={"library": str(tmp_path / "src/library")})
        monkeypatch.setitem(sys.modules, "__editable___library_finder", hook)
    imports = "from library.factors import FACTOR\n"
    write("kernels/relu.py", module(SCALED, imports=imports))
    write("tests/relu_ref.py", imports + reference(SCALED))
    commit()
    # Both sides would agree, were the earlier reference to import the changed package.
    write("src/library/factors.py", "FACTOR = 3")
    code, output = gate()
    assert (code, "2 audit(s), 1 failing; 1 kernel(s) unchanged" in output) == (1, True), output


def test_a_file_that_only_the_earlier_version_opened(gate, write):
    fallback = (
        "import importlib\ntry: FACTOR = importlib.import_module('fac' + 'tor').FACTOR\nexcept ImportError: FACTOR = 3"
    )
    write("kernels/relu.py", module(SCALED, imports=fallback))
    write("kernels/factor.py", "FACTOR = 1")
    write("validate.toml", POLICY + 'exclude = ["kernels/factor.py"]\n')
    commit()
    git("rm", "kernels/factor.py")
    assert "kernels/relu.py fails" in gate()[1]


def test_a_link_that_leads_to_another_file_now(gate, write):
    write("kernels/relu.py", module(SCALED, imports=BY_COMPUTED_NAME))
    write("validate.toml", POLICY + 'exclude = ["kernels/factor.py"]\n')
    for factor in (1, 3):
        write(f"factors/by{factor}.py", f"FACTOR = {factor}")
    (link := Path("kernels/factor.py")).symlink_to("../factors/by1.py")
    commit()
    link.unlink()
    link.symlink_to("../factors/by3.py")
    assert "1 audit(s), 1 failing; 1 kernel(s) unchanged" in gate()[1]


def test_a_file_that_a_reference_opens_by_a_computed_name(gate, write):
    write("tests/relu_ref.py", f"{BY_COMPUTED_NAME}\n{reference(SCALED)}")
    write("tests/factor.py", "FACTOR = 1")
    commit()
    write("tests/factor.py", "FACTOR = 3")
    code, output = gate()
    assert (code, "The reference of kernels/relu.py changed" in output, "other" in output) == (1, True, False)


@pytest.mark.parametrize(
    ("statement", "words"),
    [
        ("if x.shape[1] == 7: return __import__(f'tail{x.dim()}').run(x)", "may look for a file that changed"),
        ("import absent_package", "it does not load here"),
        ("import numpy", "an installed copy of numpy"),
    ],
)
def test_in_doubt_it_audits_and_says_why(gate, write, statement, words):
    write("kernels/relu.py", module(statement, "return x.relu()"))
    write("src/numpy/__init__.py", "")
    write("tests/relu_ref.py", reference())
    commit()
    write("README.md", "text")
    assert "0 audit(s)" in gate()[1]
    write("src/numpy/tail2.py", "x = 1")
    output = gate()[1]
    assert (words in output, "1 audit(s)" in output) == (True, True), output


@pytest.mark.parametrize(
    "text",
    [
        "from importlib import import_module as get\ndef f(x): return get(x)",
        "import importlib\nget = importlib.import_module",
        "import importlib\nget = getattr(importlib, 'import_module')",
        "import numpy as anything\ndef f(x): return anything.load(x)",
        "def f(names): return map(open, names)",
    ],
)
def test_a_lookup_under_another_name(text):
    assert [lookup.has_parameters for lookup in lookups_in(text)] == [True]
    assert not lookups_in("import triton.language as t\ndef f(x, model): return t.load(x), model.eval(), 'eval'")


def test_what_git_ignores_is_closed_or_else_counts_as_changed(gate, write):
    write("kernels/relu.py", module(SCALED, imports=BY_COMPUTED_NAME.replace("'fac'", "'generated.fac'")))
    write(".gitignore", "generated/")
    write("kernels/generated/factor.py", "FACTOR = 3")
    commit()
    write(".gitignore", "")
    write("kernels/relu.py", module(SCALED, imports="from generated.factor import FACTOR  # again"))
    code, output = gate()
    assert (code, "git ignores it" in output) == (3, True), output
    git("checkout", ".")
    write("validate.toml", f'read = ["kernels/generated"]\n{POLICY}')
    commit()
    write("Makefile", "it generates the factor")
    code, output = gate()
    assert (code, "its earlier version is unknown" in output) == (1, True), output


def test_a_change_that_breaks_the_reference(gate, write):
    write("tests/relu_ref.py", f"{BY_COMPUTED_NAME}\n{reference(SCALED)}")
    write("tests/factor.py", "FACTOR = 1")
    commit()
    write("tests/factor.py", "RENAMED = 1")
    code, output = gate()
    assert (code, "The reference of kernels/relu.py changed" in output) == (2, True), output


def test_rules_that_are_newer_than_the_branch(run, write, repository, own_test_only):
    git("rm", "validate.toml")
    commit()
    git("branch", "behind")
    write("validate.toml", POLICY + '[[kernel]]\npath = "kernels/relu.py"\nreference = "tests/further.py"\n')
    write("tests/further.py", reference())
    commit()
    git("checkout", "behind")
    write("kernels/relu.py", ALSO_GOOD)
    code, output = run("gate", "--since", "main")
    assert (code, "which this branch lacks" in output, "policy changed" in output) == (2, True, False), output


def test_tables_with_different_references_are_all_audited(run, write, own_test_only):
    write("k.py", SLIGHTLY_OFF)
    for name in ("strict", "loose"):
        write(f"{name}.py", reference())
    table = '[[kernel]]\npath = "k.py"\nreference = "{}.py"\n'.format
    write("validate.toml", table("strict") + table("loose") + table("loose") + "atol = 1.0\n")
    code, output = run("gate", "--markdown", "gate.md", "--out", "reports")
    assert (code, "2 audit(s), 1 failing" in output, len(list(Path("reports").glob("*.json")))) == (1, True, 2)
    assert "` strict.py ` | **incorrect**" in Path("gate.md").read_text()
    assert "` loose.py ` | **benign**" in Path("gate.md").read_text()


def test_a_pattern_needs_no_reference_for_a_kernel_that_has_its_own_table(run, repository, write, own_test_only):
    write("kernels/third.py", GOOD)
    write("validate.toml", POLICY + '[[kernel]]\npath = "kernels/third.py"\nreference = "tests/relu_ref.py"\n')
    assert "3 audit(s), 0 failing" in run("gate")[1]


def test_a_change_cannot_drop_one_of_two_references(gate, write):
    write("tests/loose.py", reference() + "ATOL = 1.0\n")
    second = '[[kernel]]\npath = "kernels/relu.py"\nreference = "tests/loose.py"\n'
    write("validate.toml", POLICY + second)
    commit()
    write("validate.toml", second)
    write("kernels/relu.py", SLIGHTLY_OFF)
    code, output = gate()
    assert (code, "2 audit(s), 1 failing" in output) == (1, True)


def test_a_branch_that_has_fallen_behind(run, write, repository, own_test_only):
    write("validate.toml", "atol = 1.0\n" + POLICY)
    commit()
    git("branch", "behind")
    write("kernels/relu.py", module("return x.abs()"))
    write("tests/relu_ref.py", reference("return x.abs()"))
    write("validate.toml", POLICY)
    commit()
    git("checkout", "behind")
    assert run("gate", "--since", "main") == (0, "\n0 audit(s), 0 failing; 2 kernel(s) unchanged.\n")
    # Starting from an old commit does not bring back its looser policy.
    write("kernels/other.py", SLIGHTLY_OFF)
    assert run("gate", "--since", "main")[0] == 1


def test_a_shallow_checkout_of_a_pull_request(run, write, repository, own_test_only, tmp_path, monkeypatch):
    git("branch", "base")
    write("kernels/relu.py", SLIGHTLY_OFF)
    commit()
    git("clone", "--depth=1", "--no-single-branch", tmp_path.as_uri(), "shallow")
    monkeypatch.chdir("shallow")
    code, output = run("gate", "--since", "origin/base")
    assert (code, "1 kernel(s) unchanged" in output, "common ancestor" in output) == (1, True, False)


def test_in_ci_without_a_secret_the_seed_is_drawn_and_repeats(gate, write, monkeypatch):
    def seed(*arguments):
        seed.said = gate("--out", "reports", *arguments)[1]
        return json.loads(next(Path("reports").glob("*.json")).read_text())["settings"]["seed"]

    write(".gitignore", "reports")
    write("kernels/relu.py", ALSO_GOOD)
    local = seed()
    monkeypatch.setenv("CI", "true")
    first, second = seed(), seed()
    assert (len({local, first, second}), f"--seed {second}" in seed.said, seed("--seed", first)) == (3, True, first)
    monkeypatch.setenv("VALIDATE_SECRET", "s")
    with_secret = seed()
    assert seed() == with_secret
    write("loaded_by_a_computed_name.cu", "x")
    assert seed() != with_secret


def test_changes_of_policy_and_reference_show_in_every_format(gate, write):
    write("validate.toml", "atol = 1.0\n" + POLICY)
    write("tests/relu_ref.py", reference() + "ATOL = 1.0\n")
    gate("--out", "out", "--sarif", "a.sarif", "--junit", "a.xml", "--markdown", "a.md")
    files = [*Path().glob("a.*"), *Path("out").iterdir()]
    assert len(files) == 5
    for file in files:
        for words in ("atol: unset to 1.0", "The reference of kernels/relu.py changed"):
            assert words in file.read_text(), file


def test_a_pull_request_reads_no_secret_and_no_reference(gate, write, tmp_path_factory):
    outside = tmp_path_factory.mktemp("outside")
    for name in ("token", "module.py"):
        (outside / name).write_text("MADE-UP = (\n")
    git("config", "made.up", "MADE-UP")
    write(".env", "MADE-UP")
    peek = "seen = ''\nfor name in {}:\n    try: seen += open(name).read()\n    except OSError: pass\nraise RuntimeError(seen)\n".format
    write("new.py", GOOD)
    write(
        "new_ref.py",
        peek([str(Path(name).absolute()) for name in (".git/config", ".env", outside / "token")]) + reference(),
    )
    write("tests/relu_ref.py", "# MADE-UP\n" + reference("return x.clamp(min=0)"))
    write("kernels/relu.py", peek([str(Path("tests/relu_ref.py").absolute())]) + GOOD)
    Path("kernels/link.py").symlink_to(outside / "token")
    write("tests/link_ref.py", reference())
    Path("linked").symlink_to(outside)
    tables = [
        ("new.py", "new_ref.py"),
        ("linked/module.py", "new_ref.py"),
        (f"../{outside.name}/module.py", "new_ref.py"),
    ]
    policy = f'read = ["{outside}"]\n{POLICY}'
    write("validate.toml", policy + "".join('[[kernel]]\npath = "{}"\nreference = "{}"\n'.format(*t) for t in tables))
    output = gate("--out", "out")[1]
    assert (output.count("leads out of the repository"), "new_ref.py:5: RuntimeError" in output) == (3, True), output
    assert "MADE-UP" not in output + "".join(file.read_text() for file in Path("out").iterdir())


def test_the_policy_at_the_revision_may_name_a_folder(gate, write, tmp_path_factory):
    (outside := tmp_path_factory.mktemp("outside") / "factor.txt").write_text("1")
    write("kernels/relu.py", module(SCALED, imports=f"FACTOR = int(open({str(outside)!r}).read())"))
    write("validate.toml", f'read = ["{outside.parent}"]\n{POLICY}')
    code, output = gate()
    assert (code, "under `read`" in output) == (3, True)
    git("commit", "validate.toml", "-m", "allow")
    assert gate()[0] == 0


def test_the_recipe_keeps_no_token_and_can_upload():
    root = Path(__file__).parents[2]
    recipe = yaml.safe_load((root / "docs/gate.md").read_text().partition("```yaml\n")[2].partition("```")[0])
    assert recipe["permissions"] == {"actions": "read", "contents": "read", "security-events": "write"}
    assert recipe["jobs"]["gate"]["steps"][0]["with"] == {"fetch-depth": 0, "persist-credentials": False}
