"""Takes a reference's inputs from a test that a library already has. It runs confined, in the reference's process.

The test runs until it calls the reference or the kernel, whichever comes first. The arguments of that call are the
inputs of both.
"""

from __future__ import annotations

import contextlib
import inspect
import itertools
import math
import sys
import traceback
import types
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from validator.device import plain
from validator.model.errors import Limitation
from validator.sandbox.usercode import describe_error
from validator.sandbox.wire import Channel, Message
from validator.tasks import foreign, gpu_answers
from validator.tasks.cuda_on_host import CudaOnHost

_CASES_TRIED = 40
_MOST_CASES = 200_000


class _Called(BaseException):
    def __init__(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.name = name
        self.arguments = args
        self.keywords = kwargs
        self.weight_type = ""  # of a module, if all its weights have one


def imported(name: str, roots: list[str]) -> Any:
    """A module, or what `pkg.mod:name` names in one."""
    with torch.device("cpu"):  # a module outlives the trial, which may have only shapes
        return foreign.import_from(roots, name)


def value_of(setting: Any) -> Any:
    """A setting of the matrix may name one of torch's types."""
    named = getattr(torch, setting.removeprefix("torch."), None) if isinstance(setting, str) else None
    return named if isinstance(named, torch.dtype) else setting


class ExistingTest:
    def __init__(
        self,
        module: str,
        test: str,
        entry: str,
        reference: str,
        roots: list[str],
        extensions: list[str],
        settings: dict[str, Any],
    ) -> None:
        gpu_answers.for_a_library(extensions)
        self.module = imported(module, roots)
        self._names = {name: imported(name, roots) for name in (reference, entry) if name}
        self._reference, self._entry = reference, entry
        self._roots = roots
        self._built: dict[str, dict[str, Any]] = {}  # for each that is a module: what the test gave its constructor
        self._settings = {name: value_of(value) for name, value in settings.items()}
        *owners, _ = parts = test.split("::")
        self._owner = getattr(self.module, owners[0]) if owners else None
        self.function = inspect.unwrap(getattr(self._owner or self.module, parts[-1]))
        self._marks = [
            getattr(x, "pytestmark", []) for x in (getattr(self._owner or self.module, parts[-1]), self._owner)
        ]

    def _choices(self) -> list[list[dict[str, Any]]]:
        """For each `parametrize`: its cases."""
        found = []
        for mark in (mark for marks in self._marks for mark in marks if mark.name == "parametrize"):
            given = dict(zip(("argnames", "argvalues"), mark.args, strict=False)) | mark.kwargs
            names, is_lone = given["argnames"], False
            if isinstance(names, str):
                names = [name.strip() for name in names.split(",") if name.strip()]
                is_lone = len(names) == 1
            rows = (row.values if hasattr(row, "marks") else [row] if is_lone else row for row in given["argvalues"])
            found.append([dict(zip(names, row, strict=True)) for row in rows])
        return found

    def cases(self) -> list[tuple[int, ...]]:
        """Those that fit the settings best, and then the smallest whose sizes are all above 1."""
        choices = self._choices()

        def rank(case: tuple[int, ...]) -> tuple[int, bool, int]:
            given = {
                key: value for rows, place in zip(choices, case, strict=True) for key, value in rows[place].items()
            }
            sizes = [size for value in given.values() for size in sizes_in(value) if size > 0]
            misses = sum(given.get(name, value) != value for name, value in self._settings.items())
            return misses, 1 in sizes, math.prod(sizes)

        every = itertools.product(*(range(len(rows)) for rows in choices))
        return sorted(itertools.islice(every, _MOST_CASES), key=rank)

    def parameters(self, case: tuple[int, ...]) -> dict[str, Any]:
        given = {
            key: value for rows, place in zip(self._choices(), case, strict=True) for key, value in rows[place].items()
        }
        formals = inspect.signature(self.function).parameters
        given |= {name: value for name, value in self._settings.items() if name in formals}
        for name, formal in formals.items():
            if name not in given:
                given[name] = self._fixture(name) if formal.default is formal.empty else formal.default
        return given

    def _fixture(self, name: str, request: object = None) -> Any:
        """One of the test's own file or of a `conftest.py` above it. It is set up, and never torn down."""
        if name == "self" and self._owner:
            return self._owner()
        if name == "request" and request:
            return request
        packages = self.module.__name__.split(".")[:-1]
        conftests = [".".join([*packages[:depth], "conftest"]) for depth in reversed(range(len(packages) + 1))]
        for holder in (self.module.__name__, *conftests):
            with contextlib.suppress(ImportError):
                if fixture := getattr(imported(holder, self._roots), name, None):
                    marker = getattr(fixture, "_fixture_function_marker", None) or getattr(
                        fixture, "_pytestfixturefunction", None
                    )
                    if marker:
                        function = inspect.unwrap(fixture)
                        own = types.SimpleNamespace(param=next(iter(marker.params or ()), None))
                        value = function(
                            *(self._fixture(formal, own) for formal in inspect.signature(function).parameters)
                        )
                        return next(value) if inspect.isgenerator(value) else value
        raise Limitation(f"the test needs the fixture `{name}`, which only pytest can give")

    @contextlib.contextmanager
    def _intercepting(self) -> Iterator[None]:
        self._built.clear()
        with contextlib.ExitStack() as stack:
            for name, real in self._names.items():
                if is_module_class(real):
                    stack.enter_context(mock.patch.object(real, "__init__", _recording(name, real, self._built)))
                    stack.enter_context(mock.patch.object(real, "forward", _forward_of(name)))
                    continue
                stand_in = _stand_in(name)
                owner, _, attribute = name.replace(":", ":.").rpartition(".")
                stack.enter_context(mock.patch.object(imported(owner, self._roots), attribute, stand_in))
                package = name.partition(":")[0].partition(".")[0]
                modules = [module for key, module in list(sys.modules.items()) if key.partition(".")[0] == package]
                for module in (self.module, *modules):
                    for key in [key for key, value in vars(module).items() if value is real]:
                        stack.enter_context(mock.patch.object(module, key, stand_in))
            yield

    def first_call(self, function: Callable[..., Any], parameters: dict[str, Any]) -> _Called:
        try:
            with self._intercepting(), foreign.unseeded(), torch.enable_grad():
                function(**parameters)
        except _Called as called:
            is_parameter = inspect.signature(self.function).parameters.__contains__
            flags = {
                name: value for name, value in self._settings.items() if not is_parameter(name) and name != "dtype"
            }
            for built in self._built:
                flags = {name: flags[name] for name in flags if name not in self.constructor_arguments(built)}
            self._drop_idle_keywords(called)
            formals = _formals(self._names[called.name])
            by_place = dict(enumerate(called.arguments))
            for name, value in flags.items():
                if name in formals[: len(by_place)]:
                    by_place[formals.index(name)] = value
                else:
                    called.keywords[name] = value
            called.arguments = tuple(by_place.values())
            return called
        raise Limitation("the test ends without calling the reference or the kernel")

    def _drop_idle_keywords(self, called: _Called) -> None:
        """Those that only repeat a default, and that the other side does not take."""
        for formal in _parameters(self._names[called.name]):
            given = called.keywords.get(formal.name, called)
            is_default = type(given) is type(formal.default) and given == formal.default
            if is_default and any(formal.name not in _formals(other) for other in self._names.values()):
                del called.keywords[formal.name]

    def keywords_for(self, name: str, called: _Called) -> list[str]:
        """What the other side calls the keywords of a call: the same, or else as it names their place."""
        theirs, ours = _formals(self._names[called.name]), _formals(self._names[name])
        renamed = []
        for keyword in called.keywords:
            place = theirs.index(keyword) if keyword in theirs else len(ours)
            if keyword in ours or name == called.name:
                renamed.append(keyword)
            elif place < len(ours) and ours[place] not in theirs:
                renamed.append(ours[place])
            elif _takes_any_keyword(self._names[name]):
                renamed.append(keyword)
            else:
                raise Limitation(f"the test passes `{keyword}` to {called.name}, and {name} takes no such argument")
        return renamed

    def inputs_from(self, body: types.FunctionType, case: tuple[int, ...]) -> Callable[[], list[Any]]:
        """`body` is the start of the test, with its sizes as defaults, which a trial may have changed."""
        return lambda: _flat(self._call_of(body, case))

    def init_inputs_from(self, body: types.FunctionType, case: tuple[int, ...]) -> Callable[[], list[Any]]:
        """The arguments of the reference's constructor, and then those of the kernel's."""

        def get_init_inputs() -> list[Any]:
            self._call_of(body, case)
            return [value for name in self._names for value in self.constructor_arguments(name).values()]

        return get_init_inputs

    def constructor_arguments(self, name: str) -> dict[str, Any]:
        """As the test gave them. One that it had not yet built gets those of the other that have its names."""
        if not self._built:
            return {}
        formals = inspect.signature(self._names[name]).parameters
        given = self._built.get(name, next(iter(self._built.values())))
        if name not in self._built:
            places = dict(zip(given, formals, strict=False))
            renamed = {key: formal for key, formal in places.items() if formals[formal].default is inspect._empty}
            given = {key if key in formals else renamed.get(key, ""): value for key, value in given.items()}
            given = {key: value for key, value in given.items() if key in formals}
        return given | {key: value for key, value in self._settings.items() if key in formals and key != "dtype"}

    def _call_of(self, body: types.FunctionType, case: tuple[int, ...]) -> _Called:
        function = types.FunctionType(body.__code__, vars(self.module), argdefs=body.__defaults__)
        formals = inspect.signature(function).parameters
        given = self.parameters(case)
        return self.first_call(
            function, {name: given[name] for name in formals if formals[name].default is inspect._empty}
        )

    def named(self, name: str) -> Any:
        return self._names[name]

    def reference(self, keywords: list[str], constructor: list[str], weight_type: str) -> Any:
        real = self._names[self._reference]
        if is_module_class(real):
            return foreign.taking_places(real, constructor, keywords, weight_type)
        return foreign.with_keywords(real, keywords)


def is_module_class(value: object) -> bool:
    return isinstance(value, type) and issubclass(value, torch.nn.Module)


def sizes_in(value: object) -> list[int]:
    """An integer, or those of a shape."""
    items: Any = value if isinstance(value, tuple | list) else [value]
    return list(items) if all(type(item) is int for item in items) else []


def _stand_in(name: str) -> Callable[..., Any]:
    def call(*args: Any, **kwargs: Any) -> Any:
        raise _Called(name, args, kwargs)

    return call


def _forward_of(name: str) -> Callable[..., Any]:
    def forward(model: torch.nn.Module, *args: Any, **kwargs: Any) -> Any:
        called = _Called(name, args, kwargs)
        types = {plain.name_of(weight.dtype) for weight in model.parameters() if weight.is_floating_point()}
        called.weight_type = types.pop() if len(types) == 1 else ""
        raise called

    return forward


def _recording(name: str, module_class: Any, built: dict[str, dict[str, Any]]) -> Callable[..., None]:
    """A constructor that keeps the first arguments that it is given, by their names."""
    formals = inspect.signature(module_class).parameters.values()
    named = [formal.name for formal in formals if formal.kind == formal.POSITIONAL_OR_KEYWORD]
    real = module_class.__init__

    def initialise(model: Any, *args: Any, **kwargs: Any) -> None:
        if len(args) > len(named):
            raise Limitation(f"the test gives {name} arguments that have no name")
        if type(model) is module_class:
            built.setdefault(name, dict(zip(named, args, strict=False)) | kwargs)
        real(model, *args, **kwargs)

    return initialise


def _parameters(value: Any) -> list[inspect.Parameter]:
    if is_module_class(value):
        return list(inspect.signature(value.forward).parameters.values())[1:]
    if inspect.isbuiltin(value):  # as torch's operators are, which have no signature
        return [inspect.Parameter("keywords", inspect.Parameter.VAR_KEYWORD)]
    return list(inspect.signature(value).parameters.values())


def _formals(value: Any) -> list[str]:
    return [
        formal.name for formal in _parameters(value) if formal.kind not in (formal.VAR_POSITIONAL, formal.VAR_KEYWORD)
    ]


def _takes_any_keyword(value: Any) -> bool:
    return any(formal.kind == formal.VAR_KEYWORD for formal in _parameters(value))


def _flat(called: _Called) -> list[Any]:
    return [*called.arguments, *called.keywords.values()]


def serve(channel: Channel) -> None:
    while True:
        channel.send(Message(_survey(channel.receive().body)))


def _survey(request: dict[str, Any]) -> dict[str, Any]:
    """Picks a case of the test that reaches its call, and says what the program that is made of it must know."""
    file = request.pop("file")
    try:
        with CudaOnHost("cpu", keeps_layers_whole=False):
            return _surveyed(ExistingTest(**request), request["entry"], request["reference"])
    except Limitation as gap:
        return {"error": str(gap)}
    except ModuleNotFoundError as error:
        return {"error": f"it imports {error.name}; install that, or list its folder under `roots`"}
    except BaseException as error:
        files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
        file = [file, *(other for other in files if other.startswith(tuple(request["roots"])))][-1]
        text, line = describe_error(error, file)
        return {"error": text + (f", at line {line} of {Path(file).name}" if line else "")}


def _surveyed(test: ExistingTest, entry: str, reference: str) -> dict[str, Any]:
    skip: BaseException = Limitation("the test has no case")
    for case in test.cases()[:_CASES_TRIED]:
        given = test.parameters(case)
        try:
            called = test.first_call(test.function, given)
        except BaseException as error:
            if type(error).__name__ not in ("Skipped", "SkipTest", "XFailed"):
                raise
            skip = Limitation(f"the test skips itself ({error})")
            continue
        return {
            "case": case,
            "sizes": {
                name: repr(type(value)(value))
                for name, value in given.items()
                if sizes_in(value) and type(value) in (int, tuple, list)
            },
            "others": [
                name for name, value in given.items() if not (sizes_in(value) and type(value) in (int, tuple, list))
            ],
            "is_module": is_module_class(test.named(reference)),
            "weight_type": called.weight_type,
            "reference_constructor": list(test.constructor_arguments(reference)),
            "entry_constructor": list(test.constructor_arguments(entry)) if entry else [],
            "reference_keywords": test.keywords_for(reference, called),
            "entry_keywords": test.keywords_for(entry, called) if entry else list(called.keywords),
        }
    raise skip
