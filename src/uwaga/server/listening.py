"""The socket, and uvicorn on it until a signal comes."""

import asyncio
import ipaddress
import socket
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import FrameType

import uvicorn
from fastapi import FastAPI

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


class Server(uvicorn.Server):
    """uvicorn's own looks for a signal ten times a second. This one sleeps until it comes."""

    def __init__(self, app: FastAPI, ready: Callable[[], object] = lambda: None) -> None:
        super().__init__(
            uvicorn.Config(
                app,
                lifespan="off",
                ws="none",
                log_level="warning",
                access_log=False,
                timeout_keep_alive=KEEP_ALIVE,
                timeout_graceful_shutdown=limits.DRAIN,
            )
        )
        self._ready = ready
        self._wake: Callable[[], object] = lambda: None

    async def main_loop(self) -> None:
        signalled = asyncio.Event()
        self._wake = partial(asyncio.get_running_loop().call_soon_threadsafe, signalled.set)
        self._ready()
        if not self.should_exit:
            await signalled.wait()

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """The first signal lets requests finish, and a second does not."""
        self.force_exit, self.should_exit = self.should_exit, True
        with suppress(RuntimeError):  # it has already stopped
            self._wake()
