"""The error and the warning for bad data."""

import os
import re
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from inspect import currentframe
from typing import Any

_PACKAGE = os.path.dirname(__file__) + os.sep
_PRINTED = re.compile(r"^[\w.]*(?:DataError|Missing): (.*?): (.*)(?:\n\(kind: (\w+), fix: (.*)\))?$", re.MULTILINE)


class DataError(ValueError):
    """A file or sample cannot be used as it is.

    Attributes:
        path: The file at fault, or the sample's key if it has no file.
        problem: What was found, what was expected, and the fix.
        kind: A fixed name for this kind of problem, in the words of `Finding.kind`, such as "size_mismatch".
        fix: The end of `problem`, which says what to do. It is empty if there is no advice.
    """

    def __init__(
        self, path: str | os.PathLike[str], problem: str = "", *, kind: str = "invalid", fix: str = ""
    ) -> None:
        # torch's DataLoader raises a worker's error again with its whole traceback as the only argument.
        if not problem and (printed := _PRINTED.findall(os.fspath(path))):
            path, problem, kind, fix = printed[-1]
            problem, kind = without_fix(problem, fix), kind or "invalid"
        self.path = os.fspath(path)
        self.problem = f"{problem}; {fix}" if fix else problem
        self.kind, self.fix = kind, fix
        super().__init__(self.path, self.problem)
        if (torch_data := sys.modules.get("torch.utils.data")) and torch_data.get_worker_info():
            self.add_note(printable(f"(kind: {kind}, fix: {fix})"))

    def __str__(self) -> str:
        return printable(f"{self.path}: {self.problem}")


class DataWarning(UserWarning):
    """Data was left out, replaced or will be seen twice.

    Attributes:
        kind, fix: As in `DataError`.
    """

    def __init__(self, message: str = "", kind: str = "notice", fix: str = "") -> None:
        super().__init__(printable(f"{message}; {fix}" if fix else message))
        self.kind, self.fix = kind, fix


def without_fix(text: str, fix: str) -> str:
    return text.removesuffix(f"; {fix}") if fix else text


def restated(error: DataError, before: str = "", after: str = "") -> DataError:
    """A plain copy, with more words around its cause. It has no traceback, so it holds no arrays, and it pickles."""
    return DataError(error.path, before + without_fix(error.problem, error.fix) + after, kind=error.kind, fix=error.fix)


def missing_extra(library: str, extra: str) -> str:
    """The advice. It never names this package to pip, since on PyPI that name is not ours."""
    return f"run pip install '{library}', or in streamseg's clone pip install '.[{extra}]'"


def optional_library(name: str, extra: str, purpose: str, *submodules: str, requirement: str = "") -> Any:
    """The module `name`, which `extra` installs. `requirement` is what pip is asked for, if that differs."""
    try:
        library = import_module(name)
        for submodule in submodules:
            import_module(f"{name}.{submodule}")
    except ImportError as error:
        raise ImportError(f"{purpose} needs {name}; {missing_extra(requirement or name, extra)}") from error
    return library


def printable(text: str) -> str:
    """Escape control characters, so that a file name cannot steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def some_of(names: Sequence[object], most: int = 3) -> str:
    """The first few of `names`, for a message."""
    rest = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + rest


def warn(message: str, *, kind: str = "notice", fix: str = "") -> None:
    """Issue a DataWarning that points at the user's line, however deep the call."""
    frame, level = currentframe(), 1
    while frame is not None and (
        frame.f_code.co_filename.startswith(_PACKAGE) or "torchdata" in frame.f_code.co_filename
    ):
        frame, level = frame.f_back, level + 1
    warnings.warn(DataWarning(message, kind, fix), stacklevel=level)
