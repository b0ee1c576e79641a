"""Decides who may make the server run code, before any body is read."""

from __future__ import annotations

import base64
import contextlib
import hmac
import ipaddress
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from validator.loop.messages import TOKEN_VARIABLE

STATIC = "/static"
_OPEN_PATHS = ("/health", "/docs", "/openapi.json")


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


class Guard:
    def __init__(self, app: ASGIApp, token: str) -> None:
        self.app = app
        self._token = token.encode()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        refusal = self._refusal(scope) if scope["type"] == "http" else None
        if refusal:
            await JSONResponse({"detail": refusal[1]}, refusal[0])(scope, receive, send)
        else:
            await self.app(scope, receive, send)

    def _refusal(self, scope: Scope) -> tuple[int, str] | None:
        headers, path = Headers(scope=scope), scope["path"]
        host = headers.get("host", "")
        # A page can make its own name lead to this machine, but cannot change the name that its browser sends.
        if not self._token and not is_loopback(_name_in(host)):
            return 403, f"without a token, only localhost is served; set {TOKEN_VARIABLE} on both sides"
        if "origin" in headers and headers["origin"].partition("://")[2] != host:
            return 403, "a page from another site may not use this server"
        is_open = scope["method"] == "GET" and (path in _OPEN_PATHS or path.startswith(f"{STATIC}/"))
        if self._token and not is_open and not hmac.compare_digest(_token_in(headers), self._token):
            return 401, f"the token is missing or wrong; send the server's {TOKEN_VARIABLE} as `Authorization: Bearer`"
        # A form can post to any site, but not with this type.
        content_type = headers.get("content-type", "").partition(";")[0].strip().lower()
        if scope["method"] == "POST" and content_type != "application/json":
            return 415, "send the request as `Content-Type: application/json`"
        return None


def _name_in(host: str) -> str:
    with contextlib.suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _token_in(headers: Headers) -> bytes:
    """Also as a password, for a client that takes only an address: `http://user:TOKEN@host`."""
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with contextlib.suppress(ValueError):
            return base64.b64decode(credentials).partition(b":")[2]
    return credentials.encode("latin-1") if scheme.lower() == "bearer" else b""
