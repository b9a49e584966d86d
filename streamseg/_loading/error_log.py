"""The bad samples that a loader has met."""

from collections.abc import Hashable

from streamseg._errors import DataError, some_of, warn


def bare(error: DataError) -> DataError:
    """A copy that is sure to unpickle, without the traceback and its arrays."""
    copy = DataError(error.path, error.problem, kind=error.kind)
    copy.fix = error.fix
    return copy


class ErrorLog:
    def __init__(self, limit: int | None) -> None:
        self.limit = limit
        self._errors: dict[Hashable, DataError] = {}

    @property
    def errors(self) -> list[DataError]:
        return list(self._errors.values())

    def add(self, sample: Hashable, error: DataError) -> None:
        """Count `sample` once, however often it fails. Raises past the limit."""
        if sample not in self._errors:
            self._errors[sample] = bare(error)
            warn(f"a bad sample is left out: {error}")
        if len(self._errors) > (self.limit or 0):
            paths = some_of([known.path for known in self._errors.values()], 5)
            count = f"that makes {len(self._errors)} bad samples, past replace_errors(limit={self.limit}): {paths}"
            raise DataError(error.path, f"{error.problem}; {count}", kind=error.kind) from error
