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

if TYPE_CHECKING:
    from validator.guest.session import Session

_aten = torch.ops.aten
NOT_PERMITTED = "CUDA error: operation not permitted when stream is capturing"


class Graph:
    def __init__(self, session: Session) -> None:
        self.session = session
        self._steps: list[Callable[[], object]] = []
        self._pool: list[torch.Tensor] = []  # what a capture allocates stays its own

    def capture_begin(self, *args: object, **kwargs: object) -> None:
        self.reset()
        self.session.capture = self

    def capture_end(self) -> None:
        self.session.capture = None

    def reset(self) -> None:
        self._steps, self._pool = [], []

    def pool(self) -> tuple[int, int]:
        return 0, 0

    def replay(self) -> None:
        if self.session.capture:
            self.session.capture._steps += self._steps
            return
        for step in self._steps:
            step()

    def defer(self, event: trace.Launch | trace.Copy | trace.Fill) -> None:
        """The order of issue satisfies every dependency, so a replay uses one stream."""
        self._steps.append(lambda: self.session.submit(event.model_copy(update={"stream": self.session.thread.stream})))

    def defer_operator(self, func: Any, args: Any, kwargs: dict[str, Any], *, to_device: bool) -> Any:
        session = self.session
        if (
            not to_device
            or func.overloadpacket.__name__ == "_local_scalar_dense"
            or torch.Tag.dynamic_output_shape in func.tags
        ):
            raise RuntimeError(NOT_PERMITTED)
        given = {id(tensor) for tensor in tensors_in([args, kwargs])}

        def reserved(like: torch.Tensor) -> torch.Tensor:
            if id(like) not in given:
                like = session.run_operator(
                    _aten.empty_strided.default, (like.shape, like.stride()), {"dtype": like.dtype}, to_device=True
                )
                self._pool.append(like)
            return like

        with session.device_work():
            results = tree_map_only(torch.Tensor, reserved, operators.without_running(func, args, kwargs))
            args, kwargs, kept = tree_map_only(torch.Tensor, torch.Tensor.detach, (args, kwargs, results))

        def step() -> None:
            fresh = session.run_operator(func, args, kwargs, to_device=True)
            for target, source in zip(tensors_in(kept), tensors_in(fresh), strict=True):
                if session.address(target) != session.address(source):
                    session.run_operator(_aten.copy_.default, (target, source), {}, to_device=True)

        if func.overloadpacket.__name__ not in operators.LEAVE_UNWRITTEN:
            self._steps.append(step)
        return results


def torch_api(session: Session) -> dict[str, object]:
    class CUDAGraph(Graph):
        def __init__(self, *args: object, **kwargs: object) -> None:
            super().__init__(session)

    @contextlib.contextmanager
    def graph(cuda_graph: Graph, *args: object, **kwargs: object) -> Iterator[None]:
        session.tell(trace.Order(action="sync-device"))
        cuda_graph.capture_begin()
        try:
            yield
        finally:
            cuda_graph.capture_end()

    return {
        "CUDAGraph": CUDAGraph,
        "graph": graph,
        "graph_pool_handle": lambda: (0, 0),
        "is_current_stream_capturing": lambda: session.capture is not None,
        "make_graphed_callables": lambda callables, *args, **kwargs: callables,
    }
