import importlib
import sys
from importlib.machinery import PathFinder

from validator.guest import imports


def test_a_hook_fires_though_another_finder_was_put_ahead_of_it(tmp_path, monkeypatch):
    """As pytest's is, which takes torch too where `python_files` is `*.py`."""
    (tmp_path / "followed_module.py").write_text("")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))
    fired = []
    imports.after_import("followed_module", lambda: fired.append(True))
    sys.meta_path.insert(0, PathFinder)
    imports.come_first()
    importlib.import_module("followed_module")
    assert fired == [True]
