"""KernelGYM's requests and answers, with our own fields added."""

from __future__ import annotations

from typing import Any, Literal

from pydantic import BaseModel, Field

from validator.loop.messages import DEFAULT_TIMEOUT, Evaluation

MAX_CODE_CHARACTERS = 500_000
MAX_BATCH = 100
MAX_TIMEOUT = 3600
_ERROR_CODES = {"failed": "VALIDATION_ERROR", "timeout": "TIMEOUT_ERROR"}


class Request(BaseModel):
    """Any other field of KernelGYM's is accepted, and changes nothing."""

    task_id: str = Field(min_length=1, max_length=100)
    reference_code: str = Field(min_length=1, max_length=MAX_CODE_CHARACTERS)
    kernel_code: str = Field(max_length=MAX_CODE_CHARACTERS, description="Python, or a CUDA extension.")
    entry_point: str = Field(default="Model", pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,99}$")
    timeout: float = Field(
        default=DEFAULT_TIMEOUT, gt=0, le=MAX_TIMEOUT, description="Seconds, not counting the queue."
    )
    quick: bool | None = Field(default=None, description="In place of the server's own tier.")
    detect_decoy_kernel: bool | None = Field(default=None, description="Any of these three demands a kernel.")
    enable_triton_detection: bool | None = None
    run_triton_detection: bool | None = None

    @property
    def demands_kernel(self) -> bool:
        return bool(self.detect_decoy_kernel or self.enable_triton_detection or self.run_triton_detection)


class BatchRequest(BaseModel):
    batch_id: str = Field(max_length=100)
    tasks: list[Request] = Field(min_length=1, max_length=MAX_BATCH)


class Response(Evaluation):
    task_id: str
    correctness: bool = Field(description="True only for `benign`, so that an unchanged client rewards nothing else.")
    decoy_kernel: bool
    metadata: dict[str, Any]
    error_message: str | None
    error_code: str | None
    processing_time: float = Field(description="Seconds, with the queue.")

    @classmethod
    def of(cls, request: Request, evaluation: Evaluation, seconds: float, report: str) -> Response:
        is_benign = evaluation.verdict == "benign"
        lacks_kernel = request.demands_kernel and "rule-broken" in evaluation.kinds
        error_code = _ERROR_CODES.get(evaluation.status)
        if not error_code and not is_benign:
            error_code = "COMPILATION_ERROR" if "compile-error" in evaluation.kinds else "CORRECTNESS_ERROR"
        metadata = evaluation.model_dump(include={"verdict", "score", "tier", "kinds", "times"})
        return cls(
            **evaluation.model_dump(),
            task_id=request.task_id,
            correctness=is_benign,
            decoy_kernel=lacks_kernel or "decoy-kernel" in evaluation.kinds,
            metadata=metadata | ({"report": report} if report else {}),
            error_message=None if is_benign else evaluation.feedback,
            error_code=error_code,
            processing_time=round(seconds, 3),
        )


class BatchResponse(BaseModel):
    batch_id: str
    total_tasks: int
    completed_tasks: int
    failed_tasks: int
    results: list[Response]
    batch_status: Literal["completed"] = "completed"


class TaskStatus(BaseModel):
    task_id: str
    status: Literal["pending", "processing", "completed", "failed", "timeout"]
    error_message: str | None = None


class Health(BaseModel):
    status: Literal["healthy", "degraded", "unhealthy"]
    workers: int = Field(description="Those that are ready, busy or idle.")
    running: int
    waiting: int
