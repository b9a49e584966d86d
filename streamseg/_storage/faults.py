"""Telling a bad file from a fault of the store, the network or the machine, and waiting out those that pass."""

import errno
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar

import tenacity

from streamseg._errors import DataError, printable
from streamseg._storage import settings
from streamseg._storage.urls import origin, scrubbed

T = TypeVar("T")
_SECONDS_FOR_A_FIRST_ANSWER = 10
_OF_THE_MACHINE = ("EMFILE", "ENFILE", "ENOMEM", "EIO", "ESTALE", "ENOTCONN", "ETIMEDOUT", "EHOSTDOWN", "EAGAIN")
_backoff = tenacity.wait_exponential(0.05, max=4) + tenacity.wait_random(0, 0.05)
_answered: set[str] = set()

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set once nobody waits for this thread's reads any more."""


class Missing(DataError):
    """The store answered that there is no such file."""


class Refused(ConnectionError):
    """The store will give the same answer however often it is asked."""


class Passing(Exception):
    """A failure that a later attempt may not meet. `seconds` is the pause that the server asks for."""

    def __init__(self, detail: str, seconds: float = 0) -> None:
        super().__init__(printable(scrubbed(detail))[:300])
        self.seconds = seconds


def raise_if_outside(error: object) -> None:
    """For code that is about to blame a file for an error. `replace_errors` must not hide those that are raised."""
    is_machine = isinstance(error, OSError) and errno.errorcode.get(error.errno or 0) in _OF_THE_MACHINE
    if isinstance(error, Exception) and (is_machine or isinstance(error, ConnectionError | MemoryError)):
        raise error


def changed(url: str) -> Refused:
    return Refused(printable(f"{url}: it has changed since its source was made; make the source again"))


def failure(url: str, status: int, detail: str, seconds: float = 0) -> Exception:
    """What an HTTP status means."""
    if status in (404, 410):
        return Missing(url, "cannot be read: there is no such file", kind="missing", fix="check the URL")
    if status == 416 or "InvalidRange" in detail:
        return changed(url)
    if status >= 500 or status in (408, 425, 429):
        return Passing(detail, seconds)
    return Refused(printable(f"{url}: the store refused ({Passing(detail)}); check the URL and your credentials"))


def retrying(url: str, request: Callable[[float], T]) -> T:
    """Call `request(seconds left)` while it raises `Passing`. When the time is up, that becomes a ConnectionError."""
    limit, host, now = settings.retry_seconds(), origin(url), time.monotonic()
    longest = now + limit
    if host not in _answered:  # more likely a wrong address than an outage
        limit = min(limit, _SECONDS_FOR_A_FIRST_ANSWER)

    def attempt(end: float, _longest: float) -> T:
        if first:
            raise first.pop()
        return request(max(end - time.monotonic(), 1))

    try:
        try:
            result = request(max(limit, 1))  # tenacity would add a fifth to the CPU time of every request
        except Passing as error:
            first = [error]
            result = _attempts(attempt, now + limit, longest)
    except Passing as error:
        detail = f"{error}; it asks for a pause of {error.seconds:g} s" if error.seconds else error
    else:
        _answered.add(host)
        return result
    fix = "check the address and the network, or raise STREAMSEG_RETRY_SECONDS"
    raise ConnectionError(printable(f"{url}: no good answer in {limit:g} s ({detail}); {fix}"))


def is_abandoned() -> bool:
    return ((stop := abandoned.get()) is not None and stop.is_set()) or getattr(threading, "_SHUTTING_DOWN", False)


def _pause(state: Any) -> float:
    """`state.args` are the deadline, and the later one for a server that names its pause."""
    return float(max(min(_backoff(state), state.args[0] - time.monotonic()), state.outcome.exception().seconds))


def _is_over(state: Any) -> bool:
    asked = state.outcome.exception().seconds
    return is_abandoned() or bool(time.monotonic() + asked >= state.args[1 if asked else 0])


def _sleep(seconds: float) -> None:
    (abandoned.get() or threading.Event()).wait(seconds)


_attempts = tenacity.Retrying(_sleep, _is_over, _pause, tenacity.retry_if_exception_type(Passing), reraise=True)
