"""What the device answers while a trace is being recorded."""

from __future__ import annotations

from typing import Any, NamedTuple

from pydantic import BaseModel

from validator.model.host import Ending


class Parameter(NamedTuple):
    """Of a kernel."""

    offset: int
    size: int
    is_float: bool


class Module(BaseModel):
    kernels: dict[str, list[Parameter]]
    variables: dict[str, int]  # their addresses


class KernelResources(BaseModel):
    registers: int  # of each thread; 0 if unknown
    static_shared: int
    most_threads: int


class Answer(BaseModel):
    """To one event."""

    value: Any = None  # plain data; a tensor on the device is a handle, and any other has a blob
    places: list[dict[str, Any] | None] = []  # an operator's `results`
    refusal: str = ""  # why the device would not do it
    code: int = 1  # the CUDA runtime's, for a refusal
    error: str = ""  # the type of the exception that an operator raised, with `refusal` for its text
    reveals_values: bool = False


class Progress(BaseModel):
    """After some events."""

    answers: list[Answer] = []  # to the last of them, as many as were asked for
    next_allocation: int = 0
    may_call_again: bool = True
    ending: Ending | None = None  # if the device can go no further
    message: str = ""
    events_run: int = 0  # in the whole trial
