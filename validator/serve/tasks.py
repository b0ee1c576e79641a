"""The requests that are in flight, and the latest answers. It belongs to the server's event loop."""

from __future__ import annotations

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass

from validator.loop.pool import Pool, Ticket
from validator.loop.rules import Rules
from validator.serve.messages import Request, Response, TaskStatus
from validator.serve.metrics import Metrics

KEPT_ANSWERS = 4096
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _InFlight:
    request: Request
    ticket: Ticket
    response: asyncio.Task[Response]


class Tasks:
    def __init__(self, pool: Pool, rules: Rules, metrics: Metrics) -> None:
        self._pool = pool
        self._rules = rules
        self._metrics = metrics
        self._in_flight: dict[str, _InFlight] = {}
        self._answers: OrderedDict[str, Response] = OrderedDict()  # the oldest first

    async def evaluate(self, requests: Sequence[Request]) -> list[Response]:
        """Raises `QueueFull`. A client that has waited too long sends its request again, which then joins the first."""
        earlier = [self._same_in_flight(request) for request in requests]
        new = [request for request, known in zip(requests, earlier, strict=True) if not known]
        jobs = [
            self._rules.job(
                request.kernel_code,
                request.reference_code,
                quick=request.quick,
                demands_kernel=request.demands_kernel,
                entry_point=request.entry_point,
                timeout=request.timeout,
            )
            for request in new
        ]
        started = iter([self._start(*pair) for pair in zip(new, self._pool.submit(jobs), strict=True)])
        return list(await asyncio.gather(*(asyncio.shield((known or next(started)).response) for known in earlier)))

    def status(self, task_id: str) -> TaskStatus | None:
        if flying := self._in_flight.get(task_id):
            return TaskStatus(task_id=task_id, status="processing" if flying.ticket.is_running else "pending")
        if response := self._answers.get(task_id):
            return TaskStatus(task_id=task_id, status=response.status, error_message=response.error_message)
        return None

    def result(self, task_id: str) -> Response | None:
        return self._answers.get(task_id)

    def _same_in_flight(self, request: Request) -> _InFlight | None:
        flying = self._in_flight.get(request.task_id)
        return flying if flying and flying.request == request else None

    def _start(self, request: Request, ticket: Ticket) -> _InFlight:
        self._answers.pop(request.task_id, None)
        self._in_flight[request.task_id] = _InFlight(request, ticket, asyncio.create_task(self._wait(request, ticket)))
        return self._in_flight[request.task_id]

    async def _wait(self, request: Request, ticket: Ticket) -> Response:
        started = time.monotonic()
        answer = await asyncio.wrap_future(ticket.answer)
        try:
            report = await asyncio.to_thread(self._rules.keep, answer) if answer.files else ""
        except OSError as error:
            report = ""
            _log.error("cannot keep a report: %s", error)
        response = Response.of(request, answer.evaluation, time.monotonic() - started, report)
        self._metrics.count(response)
        latest = self._in_flight.get(request.task_id)
        if latest and latest.ticket is ticket:  # else the id has since been given to other code
            del self._in_flight[request.task_id]
            self._answers[request.task_id] = response
            if len(self._answers) > KEPT_ANSWERS:
                self._answers.popitem(last=False)
        return response
