"""Stands before every route: who may ask, how much they may send, and ending the work of those who have gone."""

import asyncio
import ipaddress
import secrets
import socket
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from urllib.parse import urlsplit

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from uwaga.server import limits
from uwaga.server.replies import Refused, failure

ASSETS = "/docs/assets"
OPEN = ("/", "/health", "/docs", "/openapi.json")  # these and the assets need no key


@dataclass(frozen=True)
class Access:
    key: str | None = None
    public: bool = False  # whether the server listens beyond loopback
    hosts: Sequence[str] = ()  # further names that it goes by, or *
    origins: Sequence[str] = ()  # of pages that may call it, or *

    def check(self, path: str, headers: Headers) -> None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if not self._is_ours(host):
            raise Refused(f"this server does not go by the name {host:.100}; --allow-host adds one", status=403)
        if origin and origin.partition("://")[2] != host and not {origin, "*"} & {*self.origins}:
            raise Refused(f"pages from {origin:.100} may not call this server; --allow-origin lets them", status=403)
        if self.key and path not in OPEN and not path.startswith(f"{ASSETS}/"):
            scheme, _, given = headers.get("authorization", "").partition(" ")
            if not secrets.compare_digest(given.encode("latin-1"), self.key.encode()) or scheme.lower() != "bearer":
                message = "the API key is missing or wrong; send it as Authorization: Bearer KEY"
                raise Refused(message, status=401, code="invalid_api_key")

    def _is_ours(self, host: str) -> bool:
        """A page can point a name of its own at this machine, but not an address."""
        name = ""
        with suppress(ValueError):
            name = urlsplit(f"//{host}").hostname or ""
            if ipaddress.ip_address(name).is_loopback or self.public:
                return True
        known = ("localhost", *self.hosts, *([socket.gethostname()] if self.public else []))
        return any(each.lower() in (name, "*") for each in known)


class Guard:
    def __init__(self, app: ASGIApp, access: Access, count: Callable[[int], object]) -> None:
        """`count` is told each reply's status."""
        self._app, self._access, self._count = app, access, count

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False

        async def send_counted(message: Message) -> None:
            nonlocal started
            if not started:
                started = True
                self._count(message["status"])
            await send(message)

        try:
            self._access.check(scope["path"], headers := Headers(scope=scope))
            await self._while_wanted(scope, await _body(headers, receive), receive, send_counted)
        except ClientDisconnect:
            pass
        except (Exception, asyncio.CancelledError) as error:  # the second is uvicorn's, when it will wait no longer
            stopped = Refused("the server stopped before it could answer; ask again", status=503)
            response = failure(error if isinstance(error, Exception) else stopped)
            if not started:
                await response(scope, receive, send_counted)

    async def _while_wanted(self, scope: Scope, body: bytes, receive: Receive, send: Send) -> None:
        """Once the body is read, the only message that can come is that the client has gone."""
        messages: asyncio.Queue[Message] = asyncio.Queue()
        messages.put_nowait({"type": "http.request", "body": body})
        work, gone = asyncio.ensure_future(self._app(scope, messages.get, send)), asyncio.ensure_future(receive())
        try:
            await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
        finally:
            gone.cancel()
            if work.cancel():
                await asyncio.wait([work])
        if not work.cancelled():
            work.result()


async def _body(headers: Headers, receive: Receive) -> bytes:
    body, stated, marks, more = bytearray(), int(headers.get("content-length", 0)), 0, True
    while max(stated, len(body)) <= limits.BODY_BYTES:
        if not more:
            return bytes(body)
        try:
            async with asyncio.timeout(limits.STALL):
                message = await receive()
        except TimeoutError:
            raise Refused(f"no more of the body came for {limits.STALL:g} seconds", status=408) from None
        if message["type"] == "http.disconnect":
            raise ClientDisconnect
        body += (piece := message.get("body", b""))
        if (marks := marks + sum(map(piece.count, b",[{"))) > limits.BODY_MARKS:
            limit = f"{limits.BODY_MARKS:,} commas and opening brackets"
            raise Refused(f"the body is over the limit of {limit}; send it in parts", status=413)
        more = message.get("more_body", False)
    raise Refused(f"the body is over the limit of {limits.BODY_BYTES:,} bytes; send it in parts", status=413)
