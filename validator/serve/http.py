"""Listens on a port, and serves until it is told to stop."""

from __future__ import annotations

import socket
from collections.abc import Callable

import uvicorn

from validator.loop.messages import TOKEN_VARIABLE
from validator.loop.pool import Pool
from validator.loop.rules import Rules
from validator.model.errors import UsageError
from validator.serve.app import application
from validator.serve.guard import is_loopback

_SHORTEST_TOKEN = 16
_SPARE_CONNECTIONS = 512  # beside one for each request that the pool holds
_GRACE_SECONDS = 10


def listening(host: str, port: int, token: str) -> socket.socket:
    if not is_loopback(host) and not token:
        raise UsageError(
            f"{host or 'every address'} is open to other machines, and the server runs the code that it is sent. "
            f"Set {TOKEN_VARIABLE} to a secret, as from `openssl rand -hex 16`"
        )
    if token and (len(token) < _SHORTEST_TOKEN or not token.isascii() or not token.isprintable()):
        raise UsageError(f"{TOKEN_VARIABLE} must have {_SHORTEST_TOKEN} printable ASCII characters or more")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise UsageError(f"cannot listen on {host}:{port}: {error.strerror}; choose another --port or --host") from None


def serve(listener: socket.socket, pool: Pool, rules: Rules, token: str, announce: Callable[[str], None]) -> None:
    config = uvicorn.Config(
        application(pool, rules, token),
        log_level="warning",
        ws="none",
        proxy_headers=False,
        limit_concurrency=pool.capacity + _SPARE_CONNECTIONS,
        timeout_graceful_shutdown=_GRACE_SECONDS,
    )
    pool.wait_until_ready()
    host, port = listener.getsockname()[:2]
    announce(f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}")
    uvicorn.Server(config).run([listener])
