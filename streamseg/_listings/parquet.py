"""The rows of several Parquet files, as one table."""

import os
from bisect import bisect_right
from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from streamseg._errors import DataError
from streamseg._formats.agreement import FILES_SAMPLED
from streamseg._formats.parquet import Footer, ParquetRow, RowGroup, kept_groups
from streamseg._listings.cells import Cells
from streamseg._storage import is_url, stamp
from streamseg._structures.chunks import Chunks, chunks_within

_GROUPS_SAMPLED = 4
_KEPT_PER_BYTE = 1.1


class ParquetCells(Cells):
    keeps_reads = True

    def __init__(self, footers: dict[str, Footer], budget: int) -> None:
        self._footers, self._budget, self._kept = footers, budget, kept_groups(next(iter(footers)), budget)
        self._groups = [
            RowGroup(path, number, first, rows, stamp(path)[0])
            for path, footer in footers.items()
            for number, (rows, first) in enumerate(zip(footer.rows, accumulate(footer.rows, initial=0), strict=False))
        ]
        self.is_remote = any(map(is_url, footers))
        self._starts = list(accumulate((group.rows for group in self._groups), initial=0))
        first = next(iter(footers))
        ends = (at + 1 for at, letter in enumerate(first) if letter in ("/", os.sep))
        home = max((end for end in ends if all(path.startswith(first[:end]) for path in footers)), default=0)
        self._stems = {path: os.path.splitext(path[home:])[0] for path in footers}

    def __len__(self) -> int:
        return self._starts[-1]

    def row(self, number: int) -> ParquetRow:
        group = self._groups[at := bisect_right(self._starts, number) - 1]
        return ParquetRow(self._kept, group, group.first + number - self._starts[at])

    def key(self, number: int) -> str:
        row = self.row(number)
        return f"{self._stems[row.table]}/{row.number}"

    def sampled(self) -> list[int]:
        firsts = (len(self) * number // _GROUPS_SAMPLED for number in range(_GROUPS_SAMPLED))
        groups = sorted({bisect_right(self._starts, first) - 1 for first in firsts})
        each = FILES_SAMPLED // len(groups)
        return sorted({self._starts[at] + self._groups[at].rows * n // each for at in groups for n in range(each)})

    def chunks(self, columns: Sequence[str]) -> list[Chunks]:
        by_file = (np.array([footer.sizes[name] for name in columns], np.int64) for footer in self._footers.values())
        sizes = np.concatenate([own.sum(0) for own in by_file])

        def too_large(number: int, needed: int) -> DataError:
            group = self._groups[number]
            problem = f"the row group from row {group.first} has {sizes[number] / 1e6:,.1f} MB, and is read whole"
            fix = f"give memory_mb={needed} or more, or write the file with a smaller row_group_size"
            return DataError(group.path, problem, kind="limit", fix=fix)

        return chunks_within(self._budget, self._starts, sizes, int(sizes.sum() * _KEPT_PER_BYTE), too_large)
