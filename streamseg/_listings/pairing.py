"""Matching image files with label files by name."""

import os
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from streamseg._errors import DataError, some_of, warn
from streamseg._formats.agreement import LabelFile, sampled
from streamseg._formats.images import IMAGE_SUFFIXES
from streamseg._formats.labels import LabelCoding
from streamseg._formats.text import read_lines
from streamseg._formats.witness import refuse
from streamseg._listings.files import Column, FileListing, LabelFiles
from streamseg._listings.strings import Strings
from streamseg._listings.twins import Twins
from streamseg._storage import can_list, is_junk, isfile, realpath, walk

Orphans = Literal["warn", "error", "ignore"]


def fold(name: str) -> str:
    """A name as a file system that ignores case and Unicode form sees it."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def split_ending(name: str, suffixes: Sequence[str]) -> tuple[str, str] | None:
    """(stem, ending) if `name` ends in one of `suffixes`, which are lower case and longest first."""
    for suffix in suffixes:
        if name[-len(suffix) :].lower() == suffix:
            return name[: -len(suffix)], name[-len(suffix) :]
    return None


class Side:
    """The files of one kind below a folder, by stem: the relative path without the suffix."""

    def __init__(self, kind: str, folder: str, suffixes: Sequence[str], names: Iterable[str]) -> None:
        self.kind, self.folder = kind, folder
        self.real_names: dict[str, str] = {}
        """For files that are listed under another name than their own."""
        self.suffixes = sorted({suffix.lower() for suffix in suffixes}, key=lambda suffix: (-len(suffix), suffix))
        self.endings: dict[str, str] = {}
        self._rivals: dict[str, str] = {}
        self._folded: dict[str, str | None] | None = None
        interned: dict[str, str] = {}
        for name in names:
            if parts := split_ending(name, self.suffixes):
                stem, ending = parts
                if stem in self.endings:
                    self._rivals[stem] = ending
                else:
                    self.endings[stem] = interned.setdefault(ending, ending)
        if not self.endings:
            examples = some_of([name for name, _ in zip(walk(folder), range(3), strict=False)])
            found = f"only others, such as {examples}" if examples else "no files"
            problem = f"expected {kind} files that end in {some_of(list(suffixes), 6)}, found {found}"
            raise DataError(folder, problem, kind="invalid", fix="check the folder and the suffix")

    def find(self, stem: str) -> str | None:
        """The stem as it is on disk. Case and Unicode form may differ, if only one file fits."""
        if stem in self.endings:
            return stem
        if self._folded is None:
            self._folded = {}
            for known in self.endings:
                folded = fold(known)
                self._folded[folded] = None if folded in self._folded else known
        return self._folded.get(fold(stem))

    def ending(self, stem: str) -> str:
        if stem in self._rivals:
            problem = f"{stem + self._rivals[stem]} has the same name, so either could be the {self.kind}"
            fix = f"remove one, or choose with segmentation({self.kind}_suffix=)"
            refuse(DataError(self.path(stem), problem, kind="ambiguous_name", fix=fix))
        return self.endings[stem]

    def path(self, stem: str) -> str:
        return os.path.join(self.folder, self.real_stem(stem) + self.endings[stem])

    def real_stem(self, stem: str) -> str:
        name = self.real_names.get(stem + self.endings[stem]) if self.real_names else None
        return stem if name is None else name[: -len(self.endings[stem])]


class Folders(NamedTuple):
    images: str
    labels: str
    image_suffixes: Sequence[str]
    label_suffixes: Sequence[str]
    holds_label_maps: bool = False
    """Whether the labels are pictures, which must agree with each other."""
    spare_label_suffixes: Sequence[str] = ()
    """For a folder that has no file with any of `label_suffixes`."""
    has_options: bool = True
    """Whether the source takes suffixes and `orphans`, so that messages may advise them."""
    spare_image_suffixes: Sequence[str] = ()


def pair_files(folders: Folders, coding: LabelCoding | None, split: str | None, orphans: Orphans) -> FileListing:
    """Pairs sorted by key, or in the order of the `split` file."""
    images, labels = _sides(folders, split)
    keys = sorted(images.endings) if split is None else split_stems(split, images, labels)
    found = [labels.find(key) for key in keys]
    # A label that is some image's exact match is not also another image's loose one.
    stems = [None if stem != key and stem in images.endings else stem for key, stem in zip(keys, found, strict=True)]
    left_out: dict[str, list[str]] = {}
    if split is None:
        unlabelled = [images.path(key) for key, stem in zip(keys, stems, strict=True) if stem is None]
        unused = [labels.path(stem) for stem in sorted(labels.endings.keys() - set(stems))]
        report_orphans(unlabelled, unused, len(keys), orphans, folders.has_options)
        left_out = {"label": unlabelled, "image": unused} if orphans == "warn" else {}
    pairs = [(key, stem) for key, stem in zip(keys, stems, strict=True) if stem is not None]
    owners: dict[str, str] = {}
    for key, stem in pairs:
        if stem != key and owners.setdefault(stem, key) != key:
            problem = f"it could belong to both {owners[stem]} and {key}"
            refuse(DataError(labels.path(stem), problem, kind="ambiguous_name", fix="rename them"))
    listing = FileListing(
        Strings(key for key, _ in pairs),
        Column(images.folder, (images.ending(key) for key, _ in pairs)),
        LabelFiles(
            Column(labels.folder, (labels.ending(stem) for _, stem in pairs)),
            coding,
            {index: real for index, (key, stem) in enumerate(pairs) if (real := labels.real_stem(stem)) != key},
        ),
    )
    if coding is not None and folders.holds_label_maps:
        coding.learn([LabelFile(labels.path(pairs[index][1])) for index in sampled(len(pairs))])
    listing.orphans = {lacks: Strings(paths) for lacks, paths in left_out.items()}
    return listing


def is_image_file(path: str) -> bool:
    return path.lower().endswith(IMAGE_SUFFIXES) and isfile(path)


def one_pair(image: str, label: str, coding: LabelCoding) -> FileListing:
    """Two files of any names. The key is the image's, without its folder and its suffix."""
    key, ending = os.path.splitext(os.path.basename(image))
    coding.learn([LabelFile(label)])
    labels = LabelFiles(Column(os.path.dirname(label), [""]), coding, {0: os.path.basename(label)})
    return FileListing(Strings([key]), Column(os.path.dirname(image), [ending]), labels)


def list_unlabelled(folder: str, suffixes: Sequence[str], split: str | None = None) -> FileListing:
    """Images alone, under the keys that they would have with labels."""
    images = Side("image", folder, suffixes, walk(folder))
    keys = sorted(images.endings) if split is None else split_stems(split, images, None)
    return FileListing(Strings(keys), Column(folder, map(images.ending, keys)))


def _sides(folders: Folders, split: str | None) -> tuple[Side, Side]:
    if split is not None and not (can_list(folders.images) and can_list(folders.labels)):
        return _unlisted_sides(folders, split)
    images: Iterable[str]
    real_names = {}
    if twins := Twins.of(folders.images, folders.labels):
        images, labels = twins.names()
        labels = list(real_names := dict(twins.as_images(labels)))
    else:
        images = _own_files(folders.images, folders.image_suffixes, folders.labels, folders.label_suffixes)
        labels = list(_own_files(folders.labels, folders.label_suffixes, folders.images, folders.image_suffixes))
    if spare := tuple(folders.spare_image_suffixes):
        images, usual = list(images), tuple(folders.image_suffixes)
        lacks_images = not any(name.lower().endswith(usual) for name in images)
        if lacks_images and any(name.lower().endswith(spare) for name in walk(folders.images)):
            return _sides(folders._replace(image_suffixes=spare, spare_image_suffixes=()), split)
    suffixes = suffixes_among(labels, folders.label_suffixes, folders.spare_label_suffixes)
    image_side = Side("image", folders.images, folders.image_suffixes, images)
    (label_side := Side("label", folders.labels, suffixes, labels)).real_names = real_names
    return image_side, label_side


def suffixes_among(names: Sequence[str], usual: Sequence[str], spare: Sequence[str]) -> Sequence[str]:
    """The `spare` ones if only they occur."""
    occurring = (own for own in (usual, spare) if any(name.lower().endswith(tuple(own)) for name in names))
    return next(occurring, usual) if spare else usual


def _unlisted_sides(folders: Folders, split: str) -> tuple[Side, Side]:
    """Where nothing can be listed, the split file and the suffixes say which files there are."""
    if len(folders.image_suffixes) > 1 or len(folders.label_suffixes) > 1:
        problem = "HTTP cannot list a folder"
        raise DataError(folders.images, problem, kind="invalid", fix="give one image_suffix= and one label_suffix=")
    (image_ending,), (label_ending,) = folders.image_suffixes, folders.label_suffixes
    stems = {line.removesuffix(image_ending) for _, line in read_lines(split) if not (line[0] in "#/" or is_junk(line))}
    if not stems:
        raise DataError(split, "expected one name a line, found none", kind="invalid", fix="add the names")
    return (
        Side("image", folders.images, [image_ending], (stem + image_ending for stem in stems)),
        Side("label", folders.labels, [label_ending], (stem + label_ending for stem in stems)),
    )


def _own_files(folder: str, suffixes: Sequence[str], other: str, other_suffixes: Sequence[str]) -> Iterator[str]:
    """The files of one side, when the other side may lie in a subfolder or in the same folder."""
    real, other_real = realpath(folder), realpath(other)
    if real != other_real:
        inside = os.path.relpath(other_real, real).replace(os.sep, "/") + "/" if other_real.startswith(real) else "/"
        yield from (name for name in walk(folder) if not name.startswith(inside))
        return
    ours, theirs = {suffix.lower() for suffix in suffixes}, {suffix.lower() for suffix in other_suffixes}
    if ours == theirs:
        raise ValueError(f"images and labels share the folder {folder}; tell them apart with label_suffix=")
    # The longest suffix decides whose a file is. At a tie, the side that names fewer suffixes means it.
    claimed = theirs - ours if len(ours) < len(theirs) else theirs
    longest_first = sorted(ours | theirs, key=len, reverse=True)
    for name in walk(folder):
        if (parts := split_ending(name, longest_first)) and parts[1].lower() not in claimed:
            yield name


def split_stems(split: str, images: Side, labels: Side | None) -> list[str]:
    first_lines: dict[str, int] = {}
    repeated = []
    for number, line in read_lines(split):
        stem = next(filter(None, (images.find(name) for name in _readings(line, images))), None)
        if stem is None and line.startswith("#"):
            continue
        if stem and os.path.isabs(line) and _is_another_file(line, images.path(stem)):
            problem = f"line {number} names {line}, which is not in {images.folder}"
            raise DataError(split, problem, kind="annotation", fix="check the folders")
        if side := images if stem is None else labels if labels and labels.find(stem) is None else None:
            problem = f"line {number} names {line[:200]!r}, but {side.folder} has no such {side.kind}"
            fix = "write one name a line, and correct this one or add the file"
            refuse(DataError(split, problem, kind="missing", fix=fix))
        elif stem is not None and first_lines.setdefault(stem, number) != number:
            repeated.append(f"{stem} (line {number})")
    if not first_lines:
        problem = "expected one name a line, found none that can be used"
        raise DataError(split, problem, kind="invalid", fix="add the names")
    if repeated:
        warn(f"{split}: names listed more than once are used once: {some_of(repeated)}", kind="notice")
    return list(first_lines)


def _is_another_file(named: str, found: str) -> bool:
    return os.path.isfile(named) and os.path.isfile(found) and not os.path.samefile(named, found)


def _readings(line: str, images: Side) -> Iterator[str]:
    """The stems that a split file's line may mean: a stem or a file name, from the image folder or through it."""
    name = line.strip("\"'").replace("\\", "/").removeprefix("./")
    _, through_folder, rest = f"/{name}".rpartition(f"/{os.path.basename(images.folder)}/")
    for path in (name, rest) if through_folder else (name,):
        yield path
        if parts := split_ending(path, images.suffixes):
            yield parts[0]


def report_orphans(
    unlabelled: list[str], unused: list[str], images: int, orphans: Orphans, has_options: bool = True
) -> None:
    if len(unlabelled) == images:
        example = f" (one label is {unused[0]})" if unused else ""
        problem = f"no image has a label at the same path below its folder{example}"
        fix = "give folders that are laid out alike, and what the names end in as image_suffix= and label_suffix="
        fix = fix if has_options else "give each label its image's name"
        raise DataError(unlabelled[0], problem, kind="invalid", fix=fix)
    for paths, kind, lacks in ((unlabelled, "image", "label"), (unused, "label", "image")):
        problem = f"{len(paths)} {kind} file(s) have no {lacks} of the same name"
        if paths and orphans == "error":
            fix = "add or remove files, or pass orphans='warn'"
            raise DataError(paths[0], f"{problem}: {some_of(paths)}", kind="invalid", fix=fix)
        if paths and orphans == "warn":
            fix = "pass orphans='ignore' if that is intended" if has_options else "add or remove files"
            warn(f"{problem} and are left out: {some_of(paths)}", kind="orphan", fix=fix)
