"""/metrics and /healthz."""

from __future__ import annotations

import gzip
import re
import socket
import socketserver
import sys
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from hamipy.errors import HamipyError

_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def parse_address(text: str) -> tuple[str, int]:
    """HOST:PORT, [IPV6]:PORT, or :PORT for every IPv4 address."""
    parts = re.fullmatch(r"(?:\[([\w:.%]+)\]|([\w.-]{0,253})):(\d{1,5})", text.strip(), re.ASCII)
    if not parts or int(parts[3]) > 65535:
        raise HamipyError(f"--listen={text!r}: write HOST:PORT, like 127.0.0.1:9394")
    return parts[1] or parts[2], int(parts[3])


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 64

    def __init__(
        self, address: tuple[str, int], metrics: Callable[[], bytes], is_healthy: Callable[[], bool]
    ) -> None:
        self.metrics, self.is_healthy = metrics, is_healthy
        self.address_family = socket.AF_INET6 if ":" in address[0] else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except OSError as error:
            raise HamipyError(
                f"cannot listen on {address[0]}:{address[1]} ({error.strerror}): choose another "
                "address with --listen; HAMi's own monitor uses port 9394 too"
            ) from error

    @property
    def url(self) -> str:
        host, port = self.socket.getsockname()[:2]
        return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    server: Server
    timeout = 10

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self._answer(HTTPStatus.OK, self.server.metrics(), _METRICS_TYPE)
        elif path != "/healthz":
            self._answer(HTTPStatus.NOT_FOUND, b"there are only /metrics and /healthz\n")
        elif self.server.is_healthy():
            self._answer(HTTPStatus.OK, b"ok\n")
        else:
            self._answer(HTTPStatus.SERVICE_UNAVAILABLE, b"the control loop has stalled\n")

    do_HEAD = do_GET

    def _answer(self, status: HTTPStatus, body: bytes, kind: str = "text/plain") -> None:
        self.send_response(status)
        if "gzip" in self.headers.get("Accept-Encoding", ""):
            body = gzip.compress(body, compresslevel=1)
            self.send_header("Content-Encoding", "gzip")
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Scrapes and probes are not news."""
