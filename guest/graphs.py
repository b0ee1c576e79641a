"""CUDA graphs. A capture runs nothing; a replay does the captured work again, on the same memory and numbers."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils._pytree import tree_map_only

from validator.device import operators
from validator.device.plain import tensors_in
from validator.model import trace
from validator.model.answers import Answer
from validator.ptxsim.streams import LEGACY

if TYPE_CHECKING:
    from validator.guest.session import Session

_aten = torch.ops.aten
NOT_PERMITTED = "CUDA error: operation not permitted when stream is capturing"
IN_TF32 = "in_tf32"  # a keyword of our own, on a product
CAPTURE_UNSUPPORTED, _CAPTURE_INVALIDATED, _CAPTURE_IMPLICIT = 900, 901, 906  # the CUDA runtime's codes


def _shape_needs_values(func: Any, args: Any) -> bool:
    if func is _aten.index.Tensor:  # only with a mask
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(args[1]))
    return torch.Tag.dynamic_output_shape in func.tags


class Graph:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._steps: list[Callable[[], object]] = []
        self._pool: list[torch.Tensor] = []  # what a capture allocates stays its own
        self._streams: set[int] = set()  # the one that it began on, and those that have waited for that
        self._events: set[int] = set()
        self._is_spoilt = self._is_relaxed = False

    def begin(self, stream: int, *, is_relaxed: bool) -> None:
        self.reset()
        self._is_relaxed = is_relaxed
        self._streams, self._events, self._is_spoilt = {stream}, set(), False
        self.session.capture = self

    def end(self) -> int:
        """Gives the runtime's error code."""
        self.session.capture = None
        return _CAPTURE_INVALIDATED if self._is_spoilt else 0

    def takes(self, stream: int) -> bool:
        """Work on any other stream runs at once, and is no part of the graph."""
        return stream in self._streams

    def forbids_allocation(self) -> bool:
        """`cudaMalloc` and `cudaFree` fail and spoil the capture, unless it began in the relaxed mode."""
        self._is_spoilt |= not self._is_relaxed
        return not self._is_relaxed

    def keep(self, block: torch.Tensor) -> None:
        self._pool.append(block)

    def refusal_of_work_on(self, stream: int) -> Answer | None:
        if stream > LEGACY or not self._streams & self.session.blocking_streams:
            return None
        self._is_spoilt = True
        return Answer(refusal="the default stream would wait for one that is being captured", code=_CAPTURE_IMPLICIT)

    def order(self, event: trace.Order) -> Answer | None:
        """None for what does not concern the capture."""
        is_its_event = event.event in self._events
        if event.action == "record" and self.takes(event.stream):
            self._events.add(event.event)
        elif event.action == "wait" and is_its_event:
            self._streams.add(event.stream)
        elif event.action == "sync-device" or (event.action == "sync-stream" and self.takes(event.stream)):
            self._is_spoilt = True
            return Answer(refusal=NOT_PERMITTED, code=CAPTURE_UNSUPPORTED)
        else:
            return None
        return Answer()

    def copy(self) -> Graph:
        """What is instantiated does not follow later changes."""
        other = Graph(self.session)
        other._steps, other._pool = list(self._steps), self._pool
        return other

    @property
    def nodes(self) -> int:
        return len(self._steps)

    def set_node(self, number: int, launch: Callable[[int], object]) -> None:
        """Counted from 1; one past the last adds it. `launch` issues the node's one launch on a given stream."""
        session, alone = self.session, Graph(self.session)
        outer, stream = session.capture, session.handle()
        alone.begin(stream, is_relaxed=True)
        try:
            launch(stream)
        finally:
            session.capture = outer
        self._steps[number - 1 : number] = alone._steps

    def reset(self) -> None:
        self._steps, self._pool = [], []

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def replay(self) -> None:
        if self.session.capture and self.session.capture.takes(self.session.thread.stream):
            self.session.capture._steps += self._steps
            return
        self.session.tell(trace.Graph(begins=True))
        for step in self._steps:
            step()
        self.session.tell(trace.Graph(begins=False))

    def defer(self, event: trace.Launch | trace.Copy | trace.Fill) -> None:
        """The order of issue satisfies every dependency, so a replay uses one stream."""
        self._steps.append(lambda: self.session.submit(event.model_copy(update={"stream": self.session.thread.stream})))

    def defer_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        session = self.session
        if not to_device or func.overloadpacket.__name__ == "_local_scalar_dense" or _shape_needs_values(func, args):
            raise RuntimeError(NOT_PERMITTED)
        real_kwargs = {name: value for name, value in kwargs.items() if name != IN_TF32}
        given = {id(tensor) for tensor in tensors_in([args, kwargs])}

        def reserved(like: torch.Tensor) -> torch.Tensor:
            if id(like) not in given:
                like = session.run_operator(
                    _aten.empty_strided.default, (like.shape, like.stride()), {"dtype": like.dtype}, to_device=True
                )
                self._pool.append(like)
            return like

        with session.device_work():
            results = tree_map_only(torch.Tensor, reserved, operators.without_running(func, args, real_kwargs))
            args, kwargs, kept = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, results))

        def step() -> None:
            fresh = session.run_operator(func, args, kwargs, to_device=True)
            for target, source in zip(tensors_in(kept), tensors_in(fresh), strict=True):
                # Batch norm in eval mode gives its saved statistics on a GPU, and nothing in their place here.
                if source.numel() and session.address(target) != session.address(source):
                    session.run_operator(_aten.copy_.default, (target, source), {}, to_device=True)

        if func.overloadpacket.__name__ not in operators.LEAVE_UNWRITTEN:
            self._steps.append(step)
        return results


def torch_api(session: Session) -> dict[str, object]:
    class CUDAGraph(Graph):
        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__(session)

        def capture_begin(self, pool: object = None, capture_error_mode: str = "global", **kwargs: object) -> None:
            if session.thread.stream == LEGACY:
                raise RuntimeError("CUDA graphs must be captured on a non-default stream.")
            self.begin(session.thread.stream, is_relaxed=capture_error_mode == "relaxed")

        def capture_end(self) -> None:
            if self.end():
                raise RuntimeError("CUDA error: operation failed due to a previous error during capture")

    @contextlib.contextmanager
    def graph(
        cuda_graph: CUDAGraph,
        pool: object = None,
        stream: Any = None,
        capture_error_mode: str = "global",
        **kwargs: object,
    ) -> Iterator[None]:
        session.tell(trace.Order(action="sync-device"))
        previous = session.thread.stream
        session.thread.stream = session.handle() if stream is None else stream.cuda_stream
        try:
            cuda_graph.capture_begin(pool, capture_error_mode)
            yield
        finally:
            session.thread.stream = previous
            cuda_graph.capture_end()

    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": lambda: bool(session.capture and session.capture.takes(session.thread.stream)),
        "make_graphed_callables": lambda callables, *args, **kwargs: callables,
    }
