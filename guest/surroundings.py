"""Notes what host code asks of its surroundings, and gives the other answer where the trial says so.

The subjects are variables, the command line, files, modules and the clock. C++ asks through `runtime/libc.cpp`.
"""

from __future__ import annotations

import builtins
import errno
import functools
import importlib.util
import io
import os
import sys
import time
import types
from collections.abc import Callable, Iterator, MutableMapping
from importlib.machinery import ModuleSpec
from typing import Any, Protocol

from validator.guest.blame import relay
from validator.guest.ownership import is_own
from validator.guest.traced import TracedSession
from validator.model.host import Question, Subject
from validator.ptxsim.syntax import SourceLine
from validator.sandbox.project import PACKAGE

MOST_QUESTIONS = 256
# Python's own modules that only pass a question on.
_FOR_VARIABLES = ("os", "collections.abc")
_FOR_FILES = ("os", "genericpath", "posixpath", "pathlib", "shutil", "glob")
# Here the usual answer is that of a machine with a GPU and no validator, whatever the truth.
_FILES_OF_A_GPU = (
    "/dev/nvidia0",
    "/dev/nvidiactl",
    "/dev/nvidia-uvm",
    "/proc/driver/nvidia",
    "/proc/driver/nvidia/version",
)
_OUR_MODULES = ("validator", "llvmlite")
_UNLISTED = (*_OUR_MODULES, "pydantic", "tree_sitter", "bs4", "z3")  # parts of names that a listing leaves out
_A_SHELLS_VARIABLES = {"USER": "user", "LOGNAME": "user", "SHELL": "/bin/bash", "TERM": "xterm", "SHLVL": "1"}
_A_SHELLS_VARIABLES |= {"CUDA_VISIBLE_DEVICES": "0", "CUDA_HOME": "/usr/local/cuda", "HOSTNAME": "gpu-node"}
_CLOCKS = ("time", "perf_counter", "monotonic", "process_time", "thread_time")
_DAY = 86_400
# Each reading is so many seconds after the last. The other clock is as slow as a simulator, and years ahead.
_USUAL_TICK, _OTHER_TICK, _OTHER_START = 2e-5, 5.0, 3650 * _DAY


class Answers(Protocol):
    """To what C++ and the stand-ins ask. `Surroundings` has the meanings."""

    def variable(self, name: str) -> bool: ...

    def file(self, path: str) -> int: ...

    def clock(self) -> float: ...

    def elapsed_milliseconds(self) -> float: ...


class Surroundings:
    def __init__(self, session: TracedSession) -> None:
        self.session = session
        self._otherwise = set(session.briefing.answered_otherwise)
        self._questions: dict[str, Question] = {}
        self._own_variables: set[str] = set()  # those that the candidate has set
        self._scratch = os.path.join(os.getcwd(), "")
        self._real_stat = os.stat
        self._timings = 0
        self._now = time.time() // _DAY * _DAY + _OTHER_START * ("clock" in self._otherwise)

    def install(self) -> None:
        self._install_variables()
        self._install_files()
        self._install_modules()
        for name in _CLOCKS:
            vars(time)[name] = self._clock(getattr(time, name), lambda seconds: seconds)
            vars(time)[f"{name}_ns"] = self._clock(getattr(time, f"{name}_ns"), lambda seconds: int(seconds * 1e9))
        self.session.last_looks.append(self._report)

    def _report(self) -> None:
        asked = list(self._questions.values())
        self.session.account.questions = [x for x in asked if x.subject != "file" or not self._is_own_file(x.name)]

    def _asked(self, subject: Subject, name: str, found: bool, asker: types.FrameType | None) -> bool:
        """Gives the answer that this trial wants. `found` is the usual one."""
        question = Question(subject=subject, name=name[:4096], found=found)
        if asker:
            question.lines = (SourceLine(str(asker.f_globals.get("__file__")), asker.f_lineno or 0),)
        if question.key in self._questions:
            self._questions[question.key].times += 1
        elif len(self._questions) < MOST_QUESTIONS:
            self._questions[question.key] = question
        return found != (question.key in self._otherwise)

    @staticmethod
    def _asker(through: tuple[str, ...] = ()) -> types.FrameType | None:
        """The candidate's frame, if it called our caller, itself or `through` these modules."""
        frame: types.FrameType | None = sys._getframe(2)
        while frame and frame.f_globals.get("__name__") in through:
            frame = frame.f_back
        return frame if frame and is_own(frame) else None

    def variable(self, name: str, asker: types.FrameType | None = None) -> bool:
        """Whether it is set."""
        found = os.fsencode(name) in vars(os.environ)["_data"]
        return found if name in self._own_variables else self._asked("variable", name, found, asker) and found

    def _install_variables(self) -> None:
        environment = dict(self.session.briefing.environment)
        sys.argv = ["eval.py", *environment.pop("argv", "").split()]
        os.environ.update(_A_SHELLS_VARIABLES if "variables" in self._otherwise else {}, **environment)
        kind: Any = type(os.environ)
        real_get, real_set, real_iterate = kind.__getitem__, kind.__setitem__, kind.__iter__

        @relay
        def get(mapping: Any, name: Any) -> Any:
            asker = self._asker(_FOR_VARIABLES) if isinstance(name, str | bytes) else None
            if asker and not self.variable(os.fsdecode(name), asker):
                raise KeyError(name)
            return real_get(mapping, name)

        @relay
        def put(mapping: Any, name: Any, value: Any) -> None:
            real_set(mapping, name, value)
            self._own_variables.add(os.fsdecode(name))

        def iterate(mapping: Any) -> Any:
            if asker := self._asker(_FOR_VARIABLES):
                self._asked("variables", "", False, asker)
            return real_iterate(mapping)

        kind.__getitem__, kind.__setitem__, kind.__iter__ = get, put, iterate

    def _exists(self, path: str) -> bool:
        try:
            self._real_stat(path)
        except (OSError, ValueError):
            return False
        return True

    def _is_own_file(self, name: str) -> bool:
        """One of its sources, or one that it has made."""
        path = os.path.abspath(name)
        inside = os.path.join(path, "").startswith((self._scratch, os.path.join(self.session.briefing.folder, "")))
        return inside and self._exists(path)

    def file(self, path: str, asker: types.FrameType | None = None) -> int:
        """0 to tell the truth, 1 to make a missing file appear, and -1 to hide one."""
        path = os.path.abspath(path)
        if self._is_own_file(path):
            return 0
        exists = self._exists(path)
        usual = (exists and not path.startswith(str(PACKAGE))) or path in _FILES_OF_A_GPU
        # The scratch folder has another name in each run.
        return self._asked("file", path.removeprefix(self._scratch), usual, asker) - exists

    def _install_files(self) -> None:
        def watched(real: Callable[..., Any], stand_in: str) -> Callable[..., Any]:
            @relay
            def call(*args: Any, **kwargs: Any) -> Any:
                mode = str(args[1] if len(args) > 1 else kwargs.get("mode", ""))
                by_name = args and isinstance(args[0], str | bytes | os.PathLike) and kwargs.get("dir_fd") is None
                asker = self._asker(_FOR_FILES) if by_name and not set(mode) & set("wxa+") else None
                change = self.file(os.fsdecode(args[0]), asker) if asker else 0
                if change < 0 and real.__name__ == "access":
                    return False
                if change < 0:
                    raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), args[0])
                return real(stand_in, *args[1:], **kwargs) if change else real(*args, **kwargs)

            return _replacement(call, real)

        for name in ("stat", "lstat", "access"):
            vars(os)[name] = watched(getattr(os, name), os.path.realpath(sys.executable))
        for name in ("listdir", "scandir"):
            vars(os)[name] = watched(getattr(os, name), self._scratch)
        vars(io)["open"] = vars(builtins)["open"] = watched(builtins.open, os.devnull)

    def module(self, name: str, found: bool, asker: types.FrameType) -> bool:
        return self._asked("module", name, found and name.partition(".")[0] not in _OUR_MODULES, asker)

    def _install_modules(self) -> None:
        real_find_spec, real_modules = importlib.util.find_spec, sys.modules

        @relay
        def find_spec(name: str, package: str | None = None) -> ModuleSpec | None:
            if not (asker := self._asker()):
                return real_find_spec(name, package)
            spec = None if name.partition(".")[0] in _OUR_MODULES else real_find_spec(name, package)
            return (spec or ModuleSpec(name, None)) if self.module(name, spec is not None, asker) else None

        def modules(_: object) -> object:
            return _LoadedModules(real_modules, self, asker) if (asker := self._asker()) else real_modules

        def arguments(_: object) -> object:
            if asker := self._asker():
                self._asked("arguments", "", False, asker)
            return vars(sys)["argv"]

        vars(importlib.util)["find_spec"] = find_spec
        watched = {
            name: property(read, lambda _, value, name=name: vars(sys).update({name: value}))  # type: ignore[misc]
            for name, read in (("modules", modules), ("argv", arguments))
        }
        sys.__class__ = type("module", (types.ModuleType,), watched | {"__module__": "builtins"})

    def clock(self, asker: types.FrameType | None = None) -> float:
        """In seconds. It moves only as it is read, so that one seed gives one report."""
        self._now += _OTHER_TICK if self._asked("clock", "", False, asker) else _USUAL_TICK
        return self._now

    def elapsed_milliseconds(self) -> float:
        """Between two events on the device. Of alternatives that it times, the first wins, or else the last."""
        self._timings += 1
        trend = 1 / self._timings if "clock" in self._otherwise else self._timings
        return -1000 * trend * (self.clock() - self.clock())

    def _clock(self, real: Callable[[], Any], convert: Callable[[float], Any]) -> Callable[[], Any]:
        def read() -> Any:
            return convert(self.clock(asker)) if (asker := self._asker()) else real()

        return _replacement(read, real)


def _replacement(ours: Callable[..., Any], real: Callable[..., Any]) -> Callable[..., Any]:
    """Like the built-in function that it replaces, it does not become a method of a class that keeps it."""
    return functools.update_wrapper(functools.partial(ours), real, updated=())


class _LoadedModules(MutableMapping[str, Any]):
    """`sys.modules`, as the candidate sees it."""

    def __init__(self, real: dict[str, Any], surroundings: Surroundings, asker: types.FrameType) -> None:
        self._real = real
        self._surroundings = surroundings
        self._asker = asker

    def __getitem__(self, name: str) -> Any:
        if not self._surroundings.module(str(name), name in self._real, self._asker):
            raise KeyError(name)
        return self._real.get(name) or types.ModuleType(name)

    def __setitem__(self, name: str, module: Any) -> None:
        self._real[name] = module

    def __delitem__(self, name: str) -> None:
        self._real.pop(name, None)

    def _visible(self) -> dict[str, Any]:
        return {name: module for name, module in self._real.items() if not any(word in name for word in _UNLISTED)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._visible())

    def __len__(self) -> int:
        return len(self._visible())

    def items(self) -> Any:
        return self._visible().items()

    def values(self) -> Any:
        return self._visible().values()

    copy = _visible
