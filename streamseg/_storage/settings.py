"""What differs by machine and not by pipe, and so comes from the environment."""

import math
import os
from functools import cache


def cache_folder() -> str:
    return _full_path(
        os.environ.get("STREAMSEG_CACHE_DIR") or f"{os.environ.get('XDG_CACHE_HOME') or '~/.cache'}/streamseg"
    )


@cache
def _full_path(written: str) -> str:
    return os.path.abspath(os.path.expanduser(written))


def cache_bytes() -> int:
    return int(_number("STREAMSEG_CACHE_GB", 10) * 1e9)


def retry_seconds() -> float:
    return _number("STREAMSEG_RETRY_SECONDS", 120)


def _number(name: str, default: float) -> float:
    try:
        value = float(os.environ.get(name) or default)
    except ValueError:
        value = math.nan
    if not 0 <= value < math.inf:
        raise ValueError(f"{name} must be a number from 0 up, got {os.environ[name]!r}")
    return value
