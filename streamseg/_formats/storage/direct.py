"""Plain GET requests on kept connections. fsspec's S3 client takes ten times the CPU, all of it under the GIL."""

import http.client
import os
import ssl
import urllib.request
from collections import defaultdict, deque
from functools import cache
from urllib.parse import urlsplit

_idle: defaultdict[tuple[str, str], deque[http.client.HTTPConnection]] = defaultdict(deque)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


def get(url: str, headers: dict[str, str], timeout: float) -> bytes | None:
    """The body, or None for anything unusual, such as a redirect, a proxy or a refusal, which is left to fsspec."""
    scheme, host, path, query, _ = urlsplit(url)
    if _has_proxy(scheme, host):
        return None
    idle = _idle[scheme, host]
    try:
        connection = idle.pop()
    except IndexError:
        connection = (
            http.client.HTTPSConnection(host, timeout=timeout, context=_certificates())
            if scheme == "https"
            else http.client.HTTPConnection(host, timeout=timeout)
        )
    try:
        connection.request("GET", f"{path}?{query}" if query else path, headers=headers)
        response = connection.getresponse()
        if response.status == (206 if "Range" in headers else 200) and not response.getheader("Content-Encoding"):
            body = response.read()
            idle.append(connection)
            return body
    except TimeoutError:
        connection.close()
        raise
    except (OSError, http.client.HTTPException):
        idle.clear()  # they are as likely to be dead
    connection.close()
    return None


@cache
def _has_proxy(scheme: str, host: str) -> bool:
    return scheme in urllib.request.getproxies() and not urllib.request.proxy_bypass(host)


@cache
def _certificates() -> ssl.SSLContext:
    return ssl.create_default_context()
