"""Telling a passing failure from a lasting one, and waiting out the first kind."""

import errno
import random
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeVar

from streamseg._errors import DataError
from streamseg._storage import settings
from streamseg._storage.urls import origin, scrubbed

T = TypeVar("T")
_FIRST_PAUSE, _LONGEST_PAUSE = 0.05, 4.0
_SECONDS_FOR_A_FIRST_ANSWER = 10
_LASTING_KINDS = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError, ValueError, TypeError)
_LASTING_NAMES = ("Credential", "Certificate", "ParamValidation", "NotImplemented", "Authentication", "ProfileNotFound")
_PASSING_NAMES = ("Connect", "Timeout", "Disconnected", "Payload")
_jitter = random.Random()
_answered: set[str] = set()

abandoned: ContextVar[threading.Event | None] = ContextVar("abandoned", default=None)
"""Set once nobody waits for this thread's reads any more."""


class Missing(DataError):
    """The store answered that there is no such file."""


def retrying(url: str, request: Callable[[float], T], action: str = "read") -> T:
    """Call `request(seconds left)` until it works.

    Raises:
        DataError: The store refused for good.
        ConnectionError: Time is up. That is no fault of the sample, so `replace_errors` does not hide it.
    """
    limit = settings.retry_seconds()
    if origin(url) not in _answered:  # more likely a wrong address than an outage
        limit = min(limit, _SECONDS_FOR_A_FIRST_ANSWER)
    deadline, pause = time.monotonic() + limit, _FIRST_PAUSE
    while True:
        try:
            result = request(max(deadline - time.monotonic(), 1))
        except (DataError, ImportError):
            raise
        except Exception as error:  # each store's library has its own types
            failure = _explained(
                url, error, limit, action
            )  # raised outside this block, as `error` may quote credentials
        else:
            _answered.add(origin(url))
            return result
        stop, left = abandoned.get() or threading.Event(), deadline - time.monotonic()
        if isinstance(failure, DataError) or left <= 0 or getattr(threading, "_SHUTTING_DOWN", False):
            raise failure
        if stop.wait(min(pause * _jitter.uniform(0.5, 1), left)):
            raise failure
        pause = min(2 * pause, _LONGEST_PAUSE)


def _explained(url: str, error: BaseException, limit: float, action: str) -> Exception:
    # fsspec reports every failure to reach an HTTP server as a missing file, so the cause decides.
    cause = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    name, status = type(cause).__name__, getattr(cause, "status", None)
    detail = scrubbed(f"{name}: {cause}")[:300]
    if isinstance(status, int):
        is_lasting = status < 500 and status not in (408, 425, 429)
    else:
        is_lasting = any(part in name for part in _LASTING_NAMES) or (
            not any(part in name for part in _PASSING_NAMES)
            and (isinstance(error, _LASTING_KINDS) or getattr(error, "errno", None) == errno.EINVAL)
        )
    if not is_lasting:
        fix = "check the address and the network, or raise STREAMSEG_RETRY_SECONDS"
        return ConnectionError(f"{url}: no good answer in {limit:g} s ({detail}); {fix}")
    if "Certificate" in name:
        fix = "name its issuer in SSL_CERT_FILE, or for S3 in AWS_CA_BUNDLE"
        return DataError(url, f"its server's certificate is not trusted ({detail})", kind="invalid", fix=fix)
    if action == "read" and isinstance(error, FileNotFoundError | NotADirectoryError) and status in (None, 404, 410):
        return Missing(url, "cannot be read: there is no such file", kind="missing", fix="check the URL")
    return DataError(url, f"cannot be {action} ({detail})", kind="unreadable", fix="check the URL and your credentials")
