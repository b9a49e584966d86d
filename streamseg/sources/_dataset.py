"""A map-style data set, such as torch's and torchvision's."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from streamseg._arguments import function
from streamseg._errors import DataError
from streamseg._formats.labels import LabelCoding
from streamseg._formats.picture import Picture
from streamseg._listings.sequence import SequenceListing
from streamseg._listings.strings import Strings
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._pipe.splitting import group_name
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample
from streamseg.sources._coding import checked_coding


def dataset(
    map_style: Any,
    to_sample: Callable[[Any], Sample],
    *,
    num_classes: int | None = None,
    reduce_zero_label: bool = False,
    label_map: Mapping[int, int] | None = None,
    palette: Sequence[Sequence[int] | str] | None = None,
    ignore_index: int | None = None,
    class_names: Sequence[str] | None = None,
    groups: Sequence[Any] | None = None,
) -> Pipe[Sample]:
    """The items of anything with `len` and indexing, such as a torch `Dataset`. They are read in the workers.

    Leave its own random transforms out, since their draws would not follow the seed or resume.

    Args:
        to_sample: Turns an item into an `ss.Sample`, as `lambda item: ss.Sample(image=item[0], semantic=item[1])`
            does. A sample without a key gets its row's number.
        num_classes, class_names, ignore_index: As in `segmentation`. Label maps, labels and objects are checked.
        reduce_zero_label, label_map: As in `segmentation`, for label maps.
        palette: Each class's colour in pictures.
        groups: Each row's patient or scene, which `split` and `folds` then keep together without reading any row.
    """
    if isinstance(map_style, Mapping | str) or not all(hasattr(map_style, n) for n in ("__len__", "__getitem__")):
        raise TypeError(f"dataset takes something with len and indexing, got {map_style!r:.60}; see sources.stream")
    if not len(map_style):
        raise ValueError("dataset takes at least one item")
    classes, coding = checked_coding(num_classes, reduce_zero_label, label_map, None, ignore_index, class_names)
    if palette is not None:
        shown = checked_coding(classes.number, False, None, palette, ignore_index, class_names)[0]
        classes, coding = checked_coding(shown.number, reduce_zero_label, label_map, None, ignore_index, class_names)
        classes = classes._replace(palette=shown.palette)
    # No row is read ahead, so only two classes make a mask of 0 and 255 suspect.
    coding.agreement = coding.agreement._replace(
        doubts_masks=coding.agreement.doubts_masks and classes.number in (1, 2)
    )
    is_recoded = reduce_zero_label or bool(label_map)
    written = f"dataset({type(map_style).__name__})"
    rows = _Rows(map_style, function("to_sample", to_sample), classes, coding, is_recoded, written)
    return listed_pipe(_DatasetListing(rows, written, groups), written, classes, is_decoded=True)


class _Rows:
    def __init__(
        self,
        items: Any,
        to_sample: Callable[[Any], Sample],
        classes: Classes,
        coding: LabelCoding,
        is_recoded: bool,
        written: str,
    ) -> None:
        self._items, self._to_sample, self._written = items, to_sample, written
        self._classes, self._coding, self._is_recoded = classes, coding, is_recoded

    def __len__(self) -> int:
        return len(self._items)

    def __getitem__(self, row: int) -> Sample:
        sample, name = self._to_sample(self._items[row]), f"row {row} of {self._written}"
        if not isinstance(sample, Sample):
            raise TypeError(
                f"to_sample returned a {type(sample).__name__} for row {row}; return ss.Sample(image=…, semantic=…)"
            )
        ignored = self._classes.ignore_index
        if sample.ignore_index not in (255, ignored):
            raise ValueError(f"row {row} ignores {sample.ignore_index}; give sources.dataset that ignore_index")
        is_kept = sample.ignore_index == ignored and not self._is_recoded
        sample = sample.identified(ignore_index=ignored)
        if sample.decoder is not None:
            if self._is_recoded:
                raise ValueError(f"row {row} has a decoder, whose labels cannot be recoded; recode them in it")
            return sample
        if sample.semantic is not None:
            ids = self._coding.class_ids(Picture(sample.semantic[..., None]), name)
            sample = sample if is_kept else sample.replace(semantic=ids)
        self._require_classes(sample, name)
        return sample

    def _require_classes(self, sample: Sample, name: str) -> None:
        if (count := self._classes.number) is None:
            return
        objects = [own.labels for own in (sample.instances, sample.instances3d) if own is not None]
        points = [] if sample.point_labels is None else [np.setdiff1d(sample.point_labels, sample.ignore_index)]
        for ids in map(np.asarray, (*objects, *points, [] if sample.label is None else [sample.label])):
            if len(odd := ids[(ids < 0) | (ids >= count)]):
                problem = f"it has the class {odd[0]}; expected 0 to {count - 1}"
                raise DataError(name, problem, kind="label_range", fix="correct to_sample, or the classes")


class _DatasetListing(SequenceListing):
    def __init__(self, rows: _Rows, written: str, groups: Any) -> None:
        super().__init__(rows, written)
        if groups is not None and (isinstance(groups, str | Mapping) or len(groups) != len(rows)):
            raise ValueError(f"groups must be a list with a value for each of the {len(rows)} rows, got {groups!r:.60}")
        values = getattr(groups, "tolist", lambda: groups)()
        names = (group_name(value, Sample(f"row {row}")) for row, value in enumerate(values or ()))
        self._groups = None if groups is None else Strings(names)

    @cached_property
    def _has_own_keys(self) -> bool:
        return any(self.sample(row).key != str(row) for row in {0, len(self) - 1})

    def key(self, index: int) -> str:
        return super().key(index) if self._has_own_keys else str(index)

    def group(self, index: int) -> str:
        return self.key(index) if self._groups is None else self._groups[index]
