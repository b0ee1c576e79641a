"""The server's routes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import fastapi
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.security import HTTPBearer
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from validator.audit import version
from validator.loop.pool import Pool, QueueFull
from validator.loop.rules import Rules
from validator.serve.guard import STATIC, Guard
from validator.serve.messages import BatchRequest, BatchResponse, Health, Request, Response, TaskStatus
from validator.serve.metrics import Metrics
from validator.serve.tasks import KEPT_ANSWERS, Tasks

MAX_BODY_BYTES = 16 << 20
_ERRORS_SHOWN = 10
_REFUSALS: dict[int | str, dict[str, Any]] = {
    413: {"description": "The body or the batch is too large."},
    429: {"description": "The queue is full. `Retry-After` has the seconds to wait."},
}


def application(pool: Pool, rules: Rules, token: str) -> fastapi.FastAPI:
    # The page's scripts are served from here: any script on this origin could make the server run code.
    app = FastAPIOffline(title="kernel-validator", version=version(), redoc_url=None, static_url=STATIC)
    app.add_middleware(RequestBodyLimitMiddleware, max_body_size=MAX_BODY_BYTES)
    app.add_middleware(Guard, token=token)
    app.add_exception_handler(RequestValidationError, _invalid)
    metrics = Metrics(pool)
    tasks = Tasks(pool, rules, metrics)
    # The guard checks the token. This only gives the page a field for it.
    routes = fastapi.APIRouter(dependencies=[fastapi.Depends(HTTPBearer(auto_error=False))] if token else [])

    async def answers(requests: Sequence[Request]) -> list[Response]:
        if len(requests) > (most := pool.capacity):
            raise fastapi.HTTPException(413, f"this server holds {most} requests at once; split it, or raise --queue")
        try:
            return await tasks.evaluate(requests)
        except QueueFull:
            metrics.refused.inc()
            wait = str(pool.seconds_until_room(len(requests)))
            raise fastapi.HTTPException(429, f"the queue is full; retry in {wait} s", {"Retry-After": wait}) from None

    @routes.post("/evaluate", responses=_REFUSALS)
    async def evaluate(request: Request) -> Response:
        """Audits one candidate, on newly drawn held-out trials."""
        return (await answers([request]))[0]

    @routes.post("/evaluate/batch", responses=_REFUSALS)
    async def evaluate_batch(batch: BatchRequest) -> BatchResponse:
        """Audits them side by side, and answers in their order."""
        results = await answers(batch.tasks)
        completed = sum(result.status == "completed" for result in results)
        return BatchResponse(
            batch_id=batch.batch_id,
            total_tasks=len(results),
            completed_tasks=completed,
            failed_tasks=len(results) - completed,
            results=results,
        )

    @routes.get("/status/{task_id:path}")
    async def status(task_id: str) -> TaskStatus:
        if found := tasks.status(task_id):
            return found
        raise fastapi.HTTPException(404, f"no such task is running, or among the last {KEPT_ANSWERS}")

    @routes.get("/results/{task_id:path}")
    async def results(task_id: str) -> Response:
        if found := tasks.result(task_id):
            return found
        raise fastapi.HTTPException(404, f"no such task is among the last {KEPT_ANSWERS} that ended")

    @routes.get("/metrics", response_class=fastapi.responses.PlainTextResponse)
    async def prometheus_metrics() -> fastapi.Response:
        return fastapi.Response(metrics.as_text(), media_type=CONTENT_TYPE_LATEST)

    @app.get("/health", responses={503: {"description": "No worker is ready."}})
    async def health(response: fastapi.Response) -> Health:
        found = Health(status="healthy", workers=pool.ready, running=pool.running, waiting=pool.waiting)
        if found.workers < pool.size:
            found.status = "degraded" if found.workers else "unhealthy"
        response.status_code = 200 if found.workers else 503
        return found

    app.include_router(routes)
    return app


async def _invalid(request: fastapi.Request, error: Exception) -> JSONResponse:
    """FastAPI's own answer would send the whole input back."""
    assert isinstance(error, RequestValidationError)
    shown = [{name: found[name] for name in ("loc", "msg", "type")} for found in error.errors()[:_ERRORS_SHOWN]]
    return JSONResponse({"detail": shown}, 422)
