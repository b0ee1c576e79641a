"""Joins a Ray cluster, for a batch or a server."""

from __future__ import annotations

import importlib
import os
import socket
from typing import Any
from urllib.parse import urlsplit

from validator.model.errors import UsageError

_CONNECT_SECONDS = 10


def join(address: str, *, on_gpus: bool) -> Any:
    """Gives the `ray` module, connected."""
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        ray = importlib.import_module("ray")
    except ImportError:
        raise UsageError(
            "--ray needs an extra, here and on every node; run: pip install 'kernel-validator[ray]'"
        ) from None
    _require_listening(address)
    try:
        ray.init(address, log_to_driver=False, logging_level="ERROR")
    except (ConnectionError, ValueError, RuntimeError) as error:
        raise UsageError(f"cannot join the Ray cluster at {address}: {error}") from None
    if on_gpus and not ray.cluster_resources().get("GPU"):
        ray.shutdown()
        raise UsageError(f"the Ray cluster at {address} has no GPU; add one, or leave out --device cuda")
    return ray


def _require_listening(address: str) -> None:
    """Ray itself would try for many minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if parts.port:
            socket.create_connection((parts.hostname, parts.port), _CONNECT_SECONDS).close()
    except (OSError, ValueError) as error:
        raise UsageError(f"no Ray cluster answers at {address} ({error}); check `ray status`") from None
