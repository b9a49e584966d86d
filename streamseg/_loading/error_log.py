"""The bad samples that a loader has met."""

from collections.abc import Hashable

from streamseg._errors import DataError, restated, some_of, warn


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
            self._errors[sample] = restated(error)
            warn(f"a bad sample is left out: {error}")
        if len(self._errors) > (self.limit or 0):
            paths = some_of([known.path for known in self._errors.values()], 5)
            count = f"that makes {len(self._errors)} bad samples, past replace_errors(limit={self.limit}): {paths}"
            raise restated(error, after=f"; {count}") from error
