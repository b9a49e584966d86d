"""Where the links in an archive lead."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from streamseg._errors import DataError

_MOST_HOPS, _LONGEST_TARGET = 40, 4096  # as on Linux
_MOST_ADDED_NAMES = 1_000_000
"""Beyond the archive's own number. A few links to folders can double the names again and again."""


def followed(archive: str, files: Collection[str], links: Mapping[str, str]) -> Iterator[tuple[str, str | None]]:
    """Each name that `links` add, with its file, or None if it leads nowhere. "/" is the archive's top."""
    folders: defaultdict[str, dict[str, None]] = defaultdict(dict)
    for name in (*files, *links) if links else ():
        while name:
            name, _, last = name.rpartition("/")
            folders[name][last] = None
    pending = [(name, name, tuple(_above(name))) for name in reversed(list(links))]
    for _ in range(len(files) + len(links) + _MOST_ADDED_NAMES):
        if not pending:
            return
        shown, name, inside = pending.pop()
        if (target := _resolved(name, links)) not in folders or target is None:
            yield shown, target if target in files else None
        elif target not in inside:  # else the link leads in a circle
            pending += [(f"{shown}/{last}", f"{target}/{last}", (*inside, target)) for last in folders[target]]
    problem = f"its links to folders add more than {_MOST_ADDED_NAMES:,} names"
    raise DataError(archive, problem, kind="limit", fix="write it again without them")


def _above(name: str) -> Iterator[str]:
    while name:
        yield (name := name.rpartition("/")[0])


def _resolved(name: str, links: Mapping[str, str]) -> str | None:
    """As the system does it: a part at a time, so that ".." after a link leaves the link's target."""
    done, rest, hops = list[str](), name.split("/"), 0
    while rest:
        if (part := rest.pop(0)) == "..":
            if not done:
                return None
            done.pop()
        elif (target := links.get("/".join([*done, part]))) is not None:
            if (hops := hops + 1) > _MOST_HOPS or len(target) > _LONGEST_TARGET:
                return None
            done, rest = [] if target.startswith("/") else done, target.split("/") + rest
        elif part not in ("", "."):
            done.append(part)
    return "/".join(done)
