"""The server's figures, for Prometheus."""

from __future__ import annotations

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

from validator.loop.pool import Pool
from validator.serve.messages import Response

_SECONDS = (0.25, 0.5, 1, 2, 4, 8, 15, 30, 60, 120, 300)


class Metrics:
    def __init__(self, pool: Pool) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._answers = Counter("validator_answers", "Requests answered.", ["verdict", "status"], registry=registry)
        self._seconds = Histogram("validator_seconds", "Time to an answer.", buckets=_SECONDS, registry=registry)
        self.refused = Counter("validator_refused", "Requests that found the queue full.", registry=registry)
        Gauge("validator_workers", "Workers that are ready.", registry=registry).set_function(lambda: pool.ready)
        Gauge("validator_workers_lost", "Workers replaced so far.", registry=registry).set_function(lambda: pool.lost)
        Gauge("validator_running", "Audits that are running.", registry=registry).set_function(lambda: pool.running)
        Gauge("validator_waiting", "Requests in the queue.", registry=registry).set_function(lambda: pool.waiting)

    def count(self, response: Response) -> None:
        self._answers.labels(response.verdict, response.status).inc()
        self._seconds.observe(response.processing_time)

    def as_text(self) -> bytes:
        return generate_latest(self._registry)
