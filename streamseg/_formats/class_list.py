"""A text file with one class on each line, such as classes.txt."""

import re
from itertools import pairwise
from typing import NamedTuple

from streamseg._formats.text import read_lines

_MOST_TITLE_LINES = 3
_RULE = re.compile(r"([-=_*~#])\1{2,}")
_TITLE = re.compile(
    r"(?i)\W*((\w+ ){0,4}(classes|categories)( (of|for|in) .*)?|list of .*"
    r"|(\w+ ){0,4}(class|label|category)[ _]?(names|list))\W*"
)
_HEADING = re.compile(r"(?i)\W*((class|label|category)([ _]?name)?|labels|names?)\W*")
"""Forms and documents have classes of such names."""


class ClassList(NamedTuple):
    """`may_have_title` is true if the first of `names` could be a title as well as a class."""

    names: list[str]
    may_have_title: bool


def read_class_list(path: str) -> ClassList:
    """Without quotes, comments and an evident title. A comment needs a space after its "#", which can be a class."""
    numbered = read_lines(path)
    # For each line, whether a blank one follows it.
    has_gap = [later > number + 1 for (number, _), (later, _) in pairwise(numbered)] + [False]
    kept = [(line, gap) for (_, line), gap in zip(numbered, has_gap, strict=False) if not line.startswith("# ")]
    names = [line[1:-1] if len(line) > 2 and line[0] == line[-1] == '"' else line for line, _ in kept]
    names = names[(start := _title_lines(names)) :]
    gaps = [at for at, (_, gap) in enumerate(kept[start:-1], 1) if gap]
    is_set_apart = len(gaps) == 1 and gaps[0] <= min(_MOST_TITLE_LINES, len(names) - gaps[0] - 1)
    is_doubtful = len(names) > 1 and (is_set_apart or bool(_HEADING.fullmatch(names[0])))
    return ClassList(names, is_doubtful and "background" not in names[0].lower())


def _title_lines(lines: list[str]) -> int:
    """A title stands above lines that count from 0, is underlined, alone ends in a colon, or speaks of classes."""
    for count in range(min(_MOST_TITLE_LINES, len(lines) - 2) + 1):
        if all(re.match(rf"{number}[\s,:.)]", line) for number, line in enumerate(lines[count:])):
            return count
    rules = [at for at, line in enumerate(lines) if _RULE.fullmatch(line)]
    if rules in ([1], [0, 2]) and lines[rules[-1] + 1 :]:
        return rules[-1] + 1
    colons = [at for at, line in enumerate(lines) if line.endswith(":")]
    return int(len(lines) > 1 and (colons == [0] or (len(lines[0]) < 200 and bool(_TITLE.fullmatch(lines[0])))))
