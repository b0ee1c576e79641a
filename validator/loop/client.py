"""One client for every loop. It asks a server, or keeps warm workers of its own."""

from __future__ import annotations

import http.client
import json
import os
import secrets
import threading
import time
import weakref
from functools import cache, partial
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from validator.loop.messages import DEFAULT_TIMEOUT, TOKEN_VARIABLE, Evaluation, Job
from validator.loop.pool import Pool
from validator.loop.replies import code_in
from validator.loop.worker import LocalWorker
from validator.model.errors import UsageError
from validator.sandbox.source import read_source

URL_VARIABLE = "KERNEL_VALIDATOR_URL"
_PATIENCE = 3600  # seconds, for a server that is busy
_WHILE_AWAY = 30  # and for one that does not answer, as while it restarts
_BUSY = (429, 503)
_REFUSED_CODE = (413, 422)  # the model may have written anything, so that must not end a search
_CONNECTIONS = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}


class Client:
    def __init__(
        self,
        url: str | None = None,
        *,
        token: str | None = None,
        workers: int = 1,
        timeout: float = DEFAULT_TIMEOUT,
        **options: Any,
    ) -> None:
        """Threads may share it. With no `url` here or in the environment, it audits with `validate`'s `options`."""
        self._url = url or os.environ.get(URL_VARIABLE, "")
        self._token = token or os.environ.get(TOKEN_VARIABLE, "")
        self._workers = workers
        self._timeout = timeout
        self._quick: bool | None = options.pop("quick", None)
        self._options = options
        self._pools: dict[int, Pool] = {}  # by process, since a fork has none of its threads
        self._lock = threading.Lock()
        if workers < 1 or not timeout > 0:
            raise UsageError("a client needs one worker or more, and a timeout of more than 0 seconds")
        if self._url and (urlsplit(self._url).scheme not in _CONNECTIONS or not urlsplit(self._url).hostname):
            raise UsageError(f"the server's address must look like http://127.0.0.1:10907, and not {self._url!r}")
        if self._url and options:
            raise UsageError(f"a server has its own rules; give `{next(iter(options))}` to `validate serve` instead")
        if options:
            from validator.audit import require_keywords

            require_keywords(options)
        weakref.finalize(self, _close, self._pools)

    def __enter__(self) -> Client:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        _close(self._pools)

    def evaluate(
        self, kernel: str | Path, reference: str | Path, *, quick: bool | None = None, entry_point: str = "Model"
    ) -> Evaluation:
        """A `str` is code, and a `Path` is a file. Raises `UsageError` only for a fault of the set-up."""
        quick = self._quick if quick is None else quick
        if isinstance(kernel, str) and not kernel.strip():
            return Evaluation.without_audit("there is no code; give the whole program in one fenced block")
        if self._url:
            return self._from_server(kernel, reference, quick, entry_point)
        kernel, reference = (x.absolute() if isinstance(x, Path) else x for x in (kernel, reference))
        job = Job(kernel, reference, self._options | {"quick": bool(quick)}, entry_point, self._timeout)
        [ticket] = self._pool().submit([job])
        return ticket.answer.result().evaluation

    def evaluate_reply(self, reply: str, reference: str | Path, **how: Any) -> Evaluation:
        return self.evaluate(code_in(reply), reference, **how)

    def _pool(self) -> Pool:
        with self._lock:
            if os.getpid() not in self._pools:
                self._pools[os.getpid()] = Pool(partial(LocalWorker, self._workers), self._workers)
            pool = self._pools[os.getpid()]
        pool.wait_until_ready()
        return pool

    def _from_server(self, kernel: str | Path, reference: str | Path, quick: bool | None, entry: str) -> Evaluation:
        task = _text(reference, "reference")
        try:
            code = _text(kernel, "candidate")
        except UsageError as error:
            return Evaluation.without_audit(str(error))
        request = {"task_id": secrets.token_hex(16), "kernel_code": code, "reference_code": task}
        status, body = self._post(request | {"entry_point": entry, "quick": quick, "timeout": self._timeout})
        if status in _REFUSED_CODE:
            return Evaluation.without_audit(f"the server refused it: {body[:500]}")
        if status != http.client.OK:
            raise UsageError(f"the server at {self._url} answered {status}: {body[:500]}")
        try:
            return Evaluation.model_validate_json(body)
        except ValueError:
            raise UsageError(f"what answers at {self._url} is not `validate serve`") from None

    def _post(self, request: dict[str, Any]) -> tuple[int, str]:
        """A repeat of a request that is still running joins it."""
        address = urlsplit(self._url)
        headers = {"Content-Type": "application/json"}
        if self._token:
            headers["Authorization"] = f"Bearer {self._token}"
        started = time.monotonic()
        away_since: float | None = None
        while True:
            connection = _CONNECTIONS[address.scheme](address.netloc.rpartition("@")[2], timeout=_PATIENCE)
            try:
                connection.request("POST", f"{address.path.rstrip('/')}/evaluate", json.dumps(request), headers)
                response = connection.getresponse()
                body = response.read().decode(errors="replace")
            except (OSError, http.client.HTTPException) as error:
                away_since = away_since or time.monotonic()
                if time.monotonic() - away_since >= _WHILE_AWAY:
                    raise UsageError(f"no server answers at {self._url} ({error}); run `validate serve`") from None
                time.sleep(1)
                continue
            finally:
                connection.close()
            if response.status not in _BUSY or time.monotonic() - started > _PATIENCE:
                return response.status, body
            away_since = None
            wait = response.getheader("Retry-After", "")
            time.sleep(int(wait) if wait.isdecimal() else 1)


def _text(source: str | Path, role: str) -> str:
    return source if isinstance(source, str) else read_source(source, role).text


def _close(pools: dict[int, Pool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()


@cache
def shared_client() -> Client:
    """For the adapters that a loop imports by name. Without a server it runs the quick tier."""
    return Client() if os.environ.get(URL_VARIABLE) else Client(quick=True)
