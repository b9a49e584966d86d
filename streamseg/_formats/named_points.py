"""What the readers of PCD, PLY and LAS share."""

import importlib
from typing import Any

from streamseg._errors import DataError


def optional_library(name: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"reading {extra.upper()} files needs the extra: pip install 'streamseg[{extra}]'") from error


def require_points(path: str, promised: int, found: int) -> None:
    if found != promised:
        raise DataError(
            path, f"its header promises {promised} points, but the file holds more or fewer; is it cut short?"
        )
