"""What differs by machine and not by pipe, and so comes from the environment."""

import math
import os


def cache_folder() -> str:
    default = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "streamseg")
    return os.path.abspath(os.path.expanduser(os.environ.get("STREAMSEG_CACHE_DIR") or default))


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
