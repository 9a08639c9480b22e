"""The socket, and uvicorn on it until a signal comes."""

import asyncio
import ipaddress
import math
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType

import httptools
import uvicorn
from fastapi import FastAPI
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from uwaga.errors import UwagaError
from uwaga.server import limits

KEEP_ALIVE = 75  # seconds; longer than clients and proxies keep a connection, so none is closed as it is reused


def listen(host: str, port: int, may_be_public: bool) -> socket.socket:
    """Opened before any model is loaded, so that a port in use is told at once."""
    try:
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))  # IPv4 first
        if not (may_be_public or is_loopback(str(address[0]))):
            raise UwagaError(
                f"on {host}, anyone who can reach this machine could use the server; "
                "set --api-key or UWAGA_API_KEY, or say --allow-no-key"
            )
        listener = socket.create_server(address, family=family, backlog=2048)
    except (OSError, UnicodeError) as error:
        raise UwagaError(f"cannot listen on {host} port {port}: {error}; choose another --host or --port") from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # its connections inherit this
    return listener


def is_loopback(address: str) -> bool:
    return ipaddress.ip_address(address).is_loopback


class Connection(HttpToolsProtocol):
    """uvicorn's own takes headers of any size, waits for them for ever, and keeps a reply that nobody reads.

    It also loses the body of a request that offers an upgrade, as Java's client does by default.
    """

    _head = 0  # bytes since the last complete headers, or the last piece of a body
    _stall: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        transport.set_write_buffer_limits(0)  # so that writing pauses whenever a byte is left unsent
        self._await_request()

    def data_received(self, data: bytes | memoryview) -> None:
        self._head += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except httptools.HttpParserError:
            self.send_400_response("the request is not valid HTTP")
        if self.transport.is_closing():
            return
        if self._head > limits.HEAD_BYTES:
            self.send_400_response(f"the headers are over the limit of {limits.HEAD_BYTES:,} bytes")
        elif not self.cycle or self.cycle.response_complete:
            self._await_request()

    def on_headers_complete(self) -> None:
        self._head = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._head = 0
        super().on_body(body)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._await_reader(math.inf)

    def resume_writing(self) -> None:
        super().resume_writing()
        if self._stall:
            self._stall.cancel()

    def _should_upgrade(self) -> bool:
        """So that uvicorn starts nothing for such a request, and leaves it to `_parse`."""
        return True

    def _parse(self, data: bytes | memoryview) -> None:
        """The parser stops after the headers that offer an upgrade, so a new one reads the request without that."""
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as stop:
                if (method := self.parser.get_method()) == b"CONNECT":  # which is an upgrade whatever its headers
                    raise httptools.HttpParserError from None
                start = b"%s %s HTTP/%s" % (method, self.url, self.parser.get_http_version().encode())
                headers = (b"%s: %s" % each for each in self.headers if each[0] != b"upgrade")
                data = b"\r\n".join([start, *headers, b"", bytes(data[stop.args[0] :])])
                self.parser = httptools.HttpRequestParser(self)
                self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn's is

    def _await_request(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(self.timeout_keep_alive, self.timeout_keep_alive_handler)

    def _await_reader(self, before: float) -> None:
        """Closing would wait until all was read."""
        if (unsent := self.transport.get_write_buffer_size()) >= before:
            self.transport.abort()
        elif unsent:
            self._stall = self.loop.call_later(limits.STALL, self._await_reader, unsent)


class Server(uvicorn.Server):
    """uvicorn's own looks for a signal ten times a second. This one sleeps until it comes."""

    def __init__(self, app: FastAPI, ready: Callable[[], object] = lambda: None) -> None:
        catalogue = app.state.catalogue
        connections = len(catalogue.bases) * catalogue.queue + limits.SPARE_CONNECTIONS
        super().__init__(
            uvicorn.Config(
                app,
                http=Connection,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                limit_concurrency=connections + 1,  # the first that is refused
                timeout_keep_alive=KEEP_ALIVE,
                timeout_graceful_shutdown=limits.DRAIN,
            )
        )
        self._ready = ready
        self._wake: Callable[[], object] = lambda: None

    async def main_loop(self) -> None:
        signalled = asyncio.Event()

        def wake() -> None:
            signalled.set()
            if self.force_exit:  # from Python 3.12 on, uvicorn would still wait for their connections
                for task in self.server_state.tasks:
                    task.cancel()

        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, wake)
        self._ready()
        if not self.should_exit:
            await signalled.wait()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal lets requests finish, and a second does not."""
        self.force_exit, self.should_exit = self.should_exit, True
        with suppress(RuntimeError):  # it has already stopped
            self._wake()
