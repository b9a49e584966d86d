"""Files without labels."""

import os
import re
from collections.abc import Sequence

from streamseg._errors import DataError, some_of
from streamseg._formats.images import image_names
from streamseg._listings.files import FileListing
from streamseg._listings.pairing import is_image_file, list_unlabelled
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._storage import absolute, walk
from streamseg._storage.globs import folder_or_glob, path_matcher
from streamseg._structures.sample import Sample
from streamseg._typing import PathLike
from streamseg.sources._band_files import BandFiles


def files(root: PathLike, pattern: str = "*") -> Pipe[Sample]:
    """One sample for each file below `root`, sorted by key: its relative path. `decode` reads them as images.

    Args:
        pattern: A glob, in any letter case. Without a slash it matches file names at any depth. With one it
            matches the path from `root`, where `**` stands for any number of folders.
    """
    if not isinstance(pattern, str) or not pattern:
        raise TypeError(f"pattern must be a glob such as '*.png', got {pattern!r}")
    folder = folder_or_glob(root)
    parts = pattern.removeprefix("./").split("/") if "/" in pattern else ["**", pattern]
    names = sorted(filter(path_matcher(parts, re.IGNORECASE), walk(folder)))
    return listed_pipe(listing_of(folder, names, f"files that match {pattern!r}"), f"files({folder!r}, {pattern!r})")


def images(root: PathLike, *, band_files: Sequence[str] | None = None) -> Pipe[Sample]:
    """One sample for each image file below `root`, or else for each .npy file, sorted by key: its relative path.

    Args:
        root: A folder, a glob, or one image file.
        band_files: For bands in separate files, as in `segmentation`. A key is then what the * stands for.
    """
    if band_files is None and is_image_file(path := absolute(root)):
        return listed_pipe(FileListing.of_names(os.path.dirname(path), [os.path.basename(path)]), f"images({path!r})")
    folder = folder_or_glob(root)
    if band_files is not None:
        bands = BandFiles(folder, band_files)
        return listed_pipe(bands.added_to(list_unlabelled(bands.folder, [bands.suffix])), f"images({folder!r})")
    names = sorted(image_names(walk(folder)))
    return listed_pipe(listing_of(folder, names, "image files"), f"images({folder!r})")


def listing_of(folder: str, names: list[str], wanted: str) -> FileListing:
    if not names:
        others = sorted(walk(folder))
        problem = f"expected {wanted}, found {(f'only {some_of(others)}' if others else 'no files')}"
        raise DataError(folder, problem, kind="invalid", fix="check the path")
    return FileListing.of_names(folder, names)
