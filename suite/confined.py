"""Confines this process, and then becomes the user's command. It is for `validate run --sandbox`."""

from __future__ import annotations

import os
import shlex
import sys
from pathlib import Path

from validator.model.suite import Entry
from validator.sandbox import project
from validator.sandbox.confine import available_layers, confine
from validator.sandbox.jobs import UNCONFINED_VARIABLE, what_is_lacking
from validator.sandbox.limits import SURVEY_LIMITS
from validator.sandbox.mounts import Files
from validator.sandbox.view import Installation, View, without_hidden_files
from validator.suite.start import FOLDER_VARIABLE


def main(words: list[str], scratch: str, readable: list[str], environment: dict[str, str]) -> None:
    folder, records = Path.cwd(), Path(environment[FOLDER_VARIABLE])
    layers = available_layers()
    if (lack := what_is_lacking(layers)) and os.environ.get(UNCONFINED_VARIABLE) != "1":
        (records / "sandbox.jsonl").write_text(Entry(gap=lack).model_dump_json())
        sys.exit(1)
    root = project.project_of(folder)
    installation = Installation(str(project.home()), str(root))
    whole, listed = installation.readable(View(project=str(root)))
    on_the_path = [entry for entry in environment["PYTHONPATH"].split(os.pathsep) if os.path.isdir(entry)]
    editable = [*project.import_folders(), *project.editable_packages()]
    own = list(dict.fromkeys([root, *editable, *map(project.real, readable + on_the_path)]))
    whole += [path for top in own for path in without_hidden_files(top)]
    confine(Files(project.real(scratch), whole, [*listed, *own], installation.links), SURVEY_LIMITS, layers)
    os.chdir(folder)
    (temporary := records / "tmp").mkdir()
    environment |= {"HOME": str(temporary), "TMPDIR": str(temporary), "PYTHONPYCACHEPREFIX": f"{scratch}/bytecode"}
    environment["PYTEST_ADDOPTS"] = (
        f"-o cache_dir={shlex.quote(str(temporary))} {environment.get('PYTEST_ADDOPTS', '')}"
    )
    os.execvpe(words[0], words, environment)
