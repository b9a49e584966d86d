"""Images and labels that two globs name. They belong together where the wildcards stand for the same text."""

import os
from collections.abc import Iterator

from streamseg._errors import DataError
from streamseg._storage import walk
from streamseg._storage.folders import Matched


class Twins:
    def __init__(self, images: Matched, labels: Matched) -> None:
        self._images, self._labels = images, labels
        self._folders = {wild: match for match, wild in images.folders.items()}
        self._files = {wild: os.path.splitext(match)[0] for match, wild in images.files.items()}

    @staticmethod
    def of(images: str, labels: str) -> "Twins | None":
        """None if the paths below the two pair as those below plain folders do."""
        if not (isinstance(images, Matched) and isinstance(labels, Matched)) or images.pattern == labels.pattern:
            return None
        if len({len(wild) for own in (images, labels) for wild in (own.folders | own.files).values()}) > 1:
            problem = f"it has another number of wildcards than {images.pattern}, so its folders cannot be paired"
            raise DataError(
                labels.pattern,
                problem,
                kind="ambiguous_name",
                fix="write both alike, as in 'Tile */images' and 'Tile */masks'",
            )
        return Twins(images, labels)

    def names(self) -> tuple[list[str], list[str]]:
        """The images' and the labels'. A file that both globs reach belongs to the longer one."""
        images, labels = ({os.path.join(own, name): name for name in walk(own)} for own in (self._images, self._labels))
        loser = images if len(self._labels.pattern) >= len(self._images.pattern) else labels
        for path in images.keys() & labels.keys():
            del loser[path]
        return list(images.values()), list(labels.values())

    def placed(self, label: str) -> tuple[str, str]:
        """What the keys of its twin start with, and the rest of the label's name. Without a twin, no key starts so."""
        match, rest = self._labels.parted(label)
        if rest:
            twin = self._folders.get(self._labels.folders[match])
            return f"/{match}/" if twin is None else f"{twin}/", rest[1:]
        stem, ending = os.path.splitext(label)
        return self._files.get(self._labels.files[match], f"/{stem}"), ending

    def as_images(self, labels: list[str]) -> Iterator[tuple[str, str]]:
        """Each one's name as it would be beside its image, and as it is."""
        return (("".join(self.placed(name)), name) for name in labels)
