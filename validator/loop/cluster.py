"""Workers on a Ray cluster. A job carries its texts, so the nodes need share no file system."""

from __future__ import annotations

import os
import threading
from typing import Any

from validator.audit import version
from validator.loop.messages import Answer, Job
from validator.loop.worker import LocalWorker, WorkerLost
from validator.model.errors import UsageError
from validator.ray_cluster import join

_GRACE_SECONDS = 60  # past a job's own timeout, after which its node counts as lost


class _Actor:
    """It keeps a local worker, so that limits and timeouts work as they do on one machine."""

    def start(self, wanted_version: str) -> str:
        if version() != wanted_version:
            return f"a node has kernel-validator {version()}; install {wanted_version} on every node"
        self._worker = LocalWorker(workers=os.cpu_count() or 1)  # one core is its share
        try:
            self._worker.wait_until_ready()
        except UsageError as error:
            return str(error)
        return ""

    def run(self, job: Job) -> tuple[Answer, bool]:
        return self._worker.run(job), self._worker.is_alive


class Cluster:
    def __init__(self, address: str, *, on_gpus: bool) -> None:
        self._ray = join(address, on_gpus=on_gpus)
        self._actor = self._ray.remote(num_cpus=1, num_gpus=int(on_gpus))(_Actor)
        self._starting = threading.Lock()  # Ray imports modules for its first actor, which two threads cannot do
        self.size = max(1, int(self._ray.cluster_resources().get("GPU" if on_gpus else "CPU", 1)))

    def worker(self) -> RayWorker:
        with self._starting:
            return RayWorker(self._ray, self._actor.remote())

    def close(self) -> None:
        self._ray.shutdown()


class RayWorker:
    def __init__(self, ray: Any, actor: Any) -> None:
        self._ray = ray
        self._actor = actor
        self.is_alive = True

    def wait_until_ready(self) -> None:
        """For as long as the cluster has no room for it."""
        if fault := self._get(self._actor.start.remote(version()), None):
            raise UsageError(fault)

    def run(self, job: Job) -> Answer:
        ended: tuple[Answer, bool] = self._get(self._actor.run.remote(job), job.timeout + _GRACE_SECONDS)
        self.is_alive = ended[1]
        return ended[0]

    def _get(self, reference: Any, timeout: float | None) -> Any:
        try:
            return self._ray.get(reference, timeout=timeout)
        except self._ray.exceptions.RayError as error:
            if "No module named" in str(error):
                raise UsageError("a node lacks kernel-validator; install it on every node") from None
            raise WorkerLost from None

    def close(self) -> None:
        if self._ray.is_initialized():
            self._ray.kill(self._actor)
