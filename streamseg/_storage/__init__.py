"""Reading and listing files, wherever they are.

A path is a string: a local path or an fsspec URL without its credentials, in which a zip or tar file may stand as
a folder. `absolute` makes one from what a user wrote. `os.path.join`, `dirname` and `basename` work on all of them.
"""

from streamseg._storage.files import open_file, read_bytes, stamp, version
from streamseg._storage.folders import (
    absolute,
    can_list,
    existing_folder,
    exists,
    is_junk,
    isdir,
    isfile,
    listdir,
    realpath,
    walk,
)
from streamseg._storage.ranges import overlapped
from streamseg._storage.reads import DIRECT, Reads
from streamseg._storage.urls import is_url, normpath

__all__ = [
    "DIRECT",
    "Reads",
    "absolute",
    "can_list",
    "existing_folder",
    "exists",
    "is_junk",
    "is_url",
    "isdir",
    "isfile",
    "listdir",
    "normpath",
    "open_file",
    "overlapped",
    "read_bytes",
    "realpath",
    "stamp",
    "version",
    "walk",
]
