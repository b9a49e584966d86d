"""Adding up the samples' observations, in memory that does not grow with the set."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from streamseg._errors import some_of
from streamseg._inspection.checking.examination import Moments, Observation
from streamseg._inspection.checking.label_maps import LabelSurvey
from streamseg._inspection.checking.report import Finding, Findings, Report, counted
from streamseg._structures.classes import Classes

_DENSE_UNITS = ("pixels", "points")
_FEWEST_SAMPLES = 10
_AMPLE_SAMPLES_PER_CLASS = 50
_MOST_CLASSES = 100_000


class _Group:
    """The images of one depth, or the clouds with one set of columns."""

    def __init__(self) -> None:
        self.moments: Moments | None = None
        self.samples = 0
        self.if_odd = Findings()


class Census:
    def __init__(self, classes: Classes) -> None:
        self.findings, self.labels = Findings(), LabelSurvey(classes.ignore_index)
        self._classes = classes
        self._samples = self._decoded = 0
        self._sizes: dict[str, tuple[int, int]] = {}
        self._groups: dict[str, dict[str, _Group]] = defaultdict(lambda: defaultdict(_Group))
        self._counts: dict[str, Counter[int]] = defaultdict(Counter)
        self._holders: dict[str, Counter[int]] = defaultdict(Counter)
        self._dropped = Counter[str]()
        self._latest: set[Finding] = set()
        """The last sample's findings, which the other tiles of its image would repeat."""

    def add(self, seen: Observation) -> None:
        self._samples += 1
        self._decoded += seen.is_decoded
        self.findings.add(*(finding for finding in seen.findings if finding not in self._latest))
        self._latest = set(seen.findings)
        for label in seen.labels:
            self.findings.add(*self.labels.add(label))
        for name, size in seen.sizes.items():
            low, high = self._sizes.get(name, (size, size))
            self._sizes[name] = min(low, size), max(high, size)
        for what, (kind, moments) in seen.channels.items():
            group = self._groups[what][kind]
            group.samples += 1
            group.moments = moments if group.moments is None else group.moments.joined(moments)
            group.if_odd.add(Finding("warning", f"mixed_{what}s", seen.path, "", ""))
        for unit, counts in seen.classes.items():
            self._counts[unit].update(counts)
            self._holders[unit].update(counts.keys())
        self._dropped.update(seen.dropped)
        self.findings.add(*self._past_the_classes(seen))

    def _past_the_classes(self, seen: Observation) -> Iterator[Finding]:
        """A warning, since the map may be meant to give other classes than the source's."""
        number, ignored = self._classes.number or 0, self._classes.ignore_index
        for what, ids in seen.mapped_ids.items() if number else ():
            if odd := [label for label in ids if not 0 <= label < number and label != ignored]:
                problem = f"a map leaves {some_of(odd)} in its {what}, but the pipe's classes are 0 to {number - 1}"
                yield Finding("warning", "label_range", seen.path, problem, "correct the map, or the source's classes")

    def largest_class(self) -> int:
        """−1 if there is none."""
        return max(self._seen_classes(), default=-1)

    def conclude(self) -> Report:
        self.labels.conclude(self.findings)
        channels = [row for what, groups in self._groups.items() for row in self._channels(what, groups)]
        unseen = self._unseen_classes()
        self._judge(unseen)
        ignored = self._classes.ignore_index
        statistics = {
            "samples": self._samples,
            "decoded": self._decoded,
            "sizes": {name: list(ends) for name, ends in self._sizes.items()},
            "channels": channels,
            "classes": {unit: self._class_rows(unit) for unit, counts in self._counts.items() if counts},
            "ignored": {unit: self._counts[unit][ignored] for unit in _DENSE_UNITS if unit in self._counts},
            "unseen_classes": unseen,
            "dropped": dict(sorted(self._dropped.items())),
        }
        return Report(self.findings, statistics)

    def _channels(self, what: str, groups: dict[str, _Group]) -> list[dict[str, Any]]:
        ranked = sorted(groups.items(), key=lambda item: -item[1].samples)
        usual, most = ranked[0]
        for kind, group in ranked[1:]:
            problem = (
                f"it has {kind}, but {counted(most.samples, what)} {'has' if most.samples == 1 else 'have'} {usual}"
            )
            fix = "convert it, or choose the same columns= for all" if what == "cloud" else "convert it"
            self.findings.take(group.if_odd, problem=f"{problem}, so they cannot share a batch", fix=fix)
        return [
            {"kind": kind, "samples": g.samples, "mean": m.mean.tolist(), "std": np.sqrt(m.squares / m.number).tolist()}
            for kind, g in ranked
            if (m := g.moments) is not None
        ]

    def _name(self, label: int) -> str:
        names = self._classes.names or ()
        return names[label] if 0 <= label < len(names) else ""

    def _is_class(self, unit: str, label: int) -> bool:
        return unit not in _DENSE_UNITS or label != self._classes.ignore_index

    def _class_rows(self, unit: str) -> list[dict[str, Any]]:
        return [
            {"id": label, "name": self._name(label), "count": count, "samples": self._holders[unit][label]}
            for label, count in sorted(self._counts[unit].items())
            if self._is_class(unit, label)
        ]

    def _seen_classes(self) -> Counter[int]:
        """How many samples hold each."""
        seen = Counter[int]()
        for unit, holders in self._holders.items():
            seen |= Counter({label: count for label, count in holders.items() if self._is_class(unit, label)})
        return seen

    def _unseen_classes(self) -> list[int]:
        number, names, seen = self._classes.number or 0, self._classes.names, self._seen_classes()
        if not self._counts or number > _MOST_CLASSES:
            return []
        # A file's own ids may leave gaps, which have no name.
        declared = (label for label in range(number) if names is None or names[label])
        return [label for label in declared if label not in seen and label != self._classes.ignore_index]

    def _judge(self, unseen: list[int]) -> None:
        """A small set lacks some classes by chance. While any class is still a one-off, others may yet come."""
        seen, number = self._seen_classes(), self._classes.number or 0
        if not unseen or self._decoded < self._samples or ("error", "impossible_class") in self.findings.counts:
            return
        is_saturated = self._samples >= _FEWEST_SAMPLES and min(seen.values(), default=3) > 2
        is_shifted = unseen == [number - 1] and any(c.reduces_zero_label for c, _ in self.labels.codings.values())
        if is_saturated or is_shifted or self._samples >= _AMPLE_SAMPLES_PER_CLASS * (len(seen) + len(unseen)):
            names = some_of([f"{label} ({name})" if (name := self._name(label)) else label for label in unseen], 10)
            fix = "correct the number or the names of the classes, or add samples that have them"
            fix = "leave reduce_zero_label out if the stored 0 is a class" if is_shifted else fix
            problem = f"class {names} appears in none of the {counted(self._samples, 'sample')}"
            self.findings.add(Finding("warning", "absent_class", "", problem, fix))
