import itertools
import textwrap

import pytest
from hypothesis import settings

from validator import validate

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=8, database=None)
settings.load_profile("quick")


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"))
        return path

    return write


@pytest.fixture
def audit(write):
    """Audits a candidate given as text; C++ is told from Python by its binding."""
    numbers = itertools.count()

    def audit(kernel, reference, **options):
        number = next(numbers)
        suffix = "py" if "import " in kernel or "def forward" in kernel else "cu"
        paths = write(f"kernel{number}.{suffix}", kernel), write(f"ref{number}.py", reference)
        return validate(*paths, **{"seed": 7, "budget": 400} | options)

    return audit
