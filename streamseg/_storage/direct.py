"""Plain GET requests on kept connections, in as little Python as can be, since all of it runs under the GIL.

fsspec's S3 client takes milliseconds for a request, and http.client's parser alone a tenth of what a sample may cost.
Only the usual answer is understood here.
"""

import os
import re
import socket
import ssl
import urllib.request
from collections import defaultdict, deque
from contextlib import suppress
from functools import cache, lru_cache
from urllib.parse import urlsplit

_LONGEST_HEAD = 1 << 16
_LENGTH = re.compile(rb"\r\ncontent-length: *(\d{1,18}) *\r\n")
_UNUSUAL = re.compile(rb"\r\n(?:transfer|content)-encoding:")
_RANGE_START = re.compile(rb"\r\ncontent-range: *bytes (\d+)-")

_idle: defaultdict[tuple[str, str], deque[socket.socket]] = defaultdict(deque)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def get(url: str, headers: dict[str, str], span: tuple[int, int] | None, timeout: float) -> bytes | None:
    """The file, or its bytes from `span[0]` up to `span[1]`.

    None stands for anything unusual, such as a redirect, a proxy or a refusal, which is left to fsspec.
    """
    if (found := _request_of(url)) is None:
        return None
    server, request = found
    request += "".join(f"{name}: {value}\r\n" for name, value in headers.items())
    request += "\r\n" if span is None else f"Range: bytes={span[0]}-{span[1] - 1}\r\n\r\n"
    idle, connection = _idle[server], None
    try:
        try:
            connection = idle.pop()
        except IndexError:
            connection = _connected(*server, timeout)
        if connection.gettimeout() != timeout:
            connection.settimeout(timeout)
        connection.sendall(request.encode())
        body, stays_open = _answer(connection, span)
        if stays_open:
            idle.append(connection)
            connection = None
        return body
    except TimeoutError:
        raise
    except OSError:
        _close_all(idle)  # they are as likely to be dead
        return None
    finally:
        if connection is not None:
            connection.close()


def _answer(connection: socket.socket, span: tuple[int, int] | None) -> tuple[bytes | None, bool]:
    """The body, and whether the connection can be used again."""
    received = b""
    while (end := received.find(b"\r\n\r\n")) < 0 and len(received) < _LONGEST_HEAD:
        received += _received(connection, _LONGEST_HEAD)
    head = received[: end + 2].lower()
    length, start = _LENGTH.search(head), _RANGE_START.search(head)
    if head[9:12] != (b"200" if span is None else b"206") or length is None or _UNUSUAL.search(head):
        return None, False
    if span is not None and (start is None or int(start[1]) != span[0] or int(length[1]) > span[1] - span[0]):
        return None, False
    parts = [received[end + 4 :]]
    left = int(length[1]) - len(parts[0])
    while left > 0:
        parts.append(_received(connection, min(left, 1 << 20)))
        left -= len(parts[-1])
    stays_open = head.startswith(b"http/1.1") and b"\r\nconnection: close" not in head
    return (b"".join(parts), stays_open) if left == 0 else (None, False)


def _received(connection: socket.socket, most: int) -> bytes:
    if not (data := connection.recv(most)):
        raise ConnectionResetError("the server closed the connection")
    return data


def _connected(scheme: str, host: str, timeout: float) -> socket.socket:
    address = urlsplit(f"//{host}")
    connection = socket.create_connection(
        (address.hostname, address.port or (443 if scheme == "https" else 80)), timeout
    )
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return (
        _certificates().wrap_socket(connection, server_hostname=address.hostname) if scheme == "https" else connection
    )


def _close_all(idle: deque[socket.socket]) -> None:
    with suppress(IndexError):
        while True:
            idle.pop().close()


@lru_cache(4096)
def _request_of(url: str) -> tuple[tuple[str, str], str] | None:
    """The server, and the request's first lines."""
    scheme, host, path, query, _ = urlsplit(url)
    if _has_proxy(scheme, host) or not re.fullmatch("[!-~]+", url):
        return None
    lines = f"GET {path or '/'}{'?' * bool(query)}{query} HTTP/1.1\r\nHost: {host}\r\n"
    return (scheme, host), lines + "User-Agent: streamseg\r\nAccept-Encoding: identity\r\n"


@cache
def _has_proxy(scheme: str, host: str) -> bool:
    return scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()
