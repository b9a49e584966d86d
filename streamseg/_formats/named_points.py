"""What the readers of PCD, PLY and LAS share."""

import importlib
from typing import Any

from streamseg._errors import DataError, missing_extra


def optional_library(name: str, requirement: str, extra: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise ImportError(f"reading {extra.upper()} files needs {name}; {missing_extra(requirement, extra)}") from error


def require_points(path: str, promised: int, found: int) -> None:
    if found != promised:
        problem = f"its header promises {promised} points, but the file holds more or fewer"
        raise DataError(path, problem, kind="unreadable", fix="is it cut short? Replace it")
