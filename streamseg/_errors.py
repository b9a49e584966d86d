"""The error and the warning for bad data."""

import os
import re
import warnings
from collections.abc import Sequence
from inspect import currentframe

_PACKAGE = os.path.dirname(__file__) + os.sep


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
        if not problem and (printed := re.findall(r"^[\w.]*DataError: (.*?): (.*)$", os.fspath(path), re.MULTILINE)):
            path, problem = printed[-1]
        self.path = os.fspath(path)
        self.problem = f"{problem}; {fix}" if fix else problem
        self.kind, self.fix = kind, fix
        super().__init__(self.path, self.problem)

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
