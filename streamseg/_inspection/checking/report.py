"""What a check found."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NamedTuple

from streamseg._errors import DataError, DataWarning, printable, some_of, without_fix

Severity = Literal["error", "warning"]

_MOST_KEPT = 10_000
_MOST_SHOWN = 5
_CLASSES_SHOWN = 20


class Finding(NamedTuple):
    """One problem.

    Attributes:
        severity: "error" if loading fails or gives wrong labels; "warning" if something is left out or looks wrong.
        kind: A fixed name for this kind of problem, such as "size_mismatch".
        path: The file at fault, or a sample's key, or "" for the set as a whole.
    """

    severity: Severity
    kind: str
    path: str
    problem: str
    fix: str

    def __str__(self) -> str:
        sentence = self.problem if self.problem.endswith("?") else f"{self.problem}."
        return printable(f"{self.path}{': ' * bool(self.path)}{sentence} Fix: {self.fix}")


def from_error(error: DataError) -> Finding:
    problem = without_fix(error.problem, error.fix)
    return Finding("error", error.kind, error.path, problem, error.fix or "correct or replace the file")


def from_warning(warning: DataWarning, path: str = "") -> Finding:
    problem = without_fix(str(warning), printable(warning.fix)).removeprefix(printable(path)).lstrip(": ")
    return Finding("warning", warning.kind, path, problem, warning.fix or "look at the files")


class Findings:
    """It counts all, but keeps a bounded number of each kind."""

    def __init__(self) -> None:
        self.kept: list[Finding] = []
        self.counts = Counter[tuple[Severity, str]]()

    def add(self, *findings: Finding) -> None:
        for finding in findings:
            self.counts[finding.severity, finding.kind] += 1
            if self.counts[finding.severity, finding.kind] <= _MOST_KEPT:
                self.kept.append(finding)

    def take(self, other: "Findings", **changes: Any) -> None:
        """Add those that were held back until the whole set was known."""
        self.add(*(finding._replace(**changes) for finding in other.kept))
        for (severity, kind), count in other.counts.items():
            self.counts[changes.get("severity", severity), kind] += max(count - _MOST_KEPT, 0)


class Report:
    """The result of `ss.check`. Print it to read it.

    Attributes:
        findings: Errors first, then by kind, then in the source's order; at most 10,000 of a kind. Each has
            `severity`, `kind`, `path`, `problem` and `fix`.
        counts: For "error" and "warning", how many there are of each kind in all.
        statistics: Plain values: sizes, each channel's mean and deviation, class frequencies, and what was dropped.
    """

    def __init__(self, findings: Findings, statistics: dict[str, Any]) -> None:
        self.findings = tuple(sorted(findings.kept, key=lambda finding: finding[:2]))
        self.counts = {
            severity: {kind: count for (own, kind), count in sorted(findings.counts.items()) if own == severity}
            for severity in ("error", "warning")
        }
        self.statistics = statistics

    @property
    def ok(self) -> bool:
        """Whether there is no error. There may be warnings."""
        return not self.counts["error"]

    def to_dict(self) -> dict[str, Any]:
        """All of it, for `json.dump`."""
        findings = [finding._asdict() for finding in self.findings]
        return {"ok": self.ok, "counts": self.counts, "findings": findings, "statistics": self.statistics}

    def __str__(self) -> str:
        return "\n".join(map(printable, [*_statistics_lines(self.statistics), *self._finding_lines(), repr(self)]))

    def __repr__(self) -> str:
        errors, warnings = (sum(kinds.values()) for kinds in self.counts.values())
        samples = counted(self.statistics["samples"], "sample")
        return f"{samples}: {counted(errors, 'error')}, {counted(warnings, 'warning')}"

    def _finding_lines(self) -> Iterator[str]:
        for severity, kinds in self.counts.items():
            for kind, count in kinds.items():
                yield f"{severity}: {kind} ({count:,})"
                own = [finding for finding in self.findings if finding[:2] == (severity, kind)]
                yield from (f"  {finding}" for finding in own[:_MOST_SHOWN])
                yield from [f"  and {count - _MOST_SHOWN:,} more"] if count > _MOST_SHOWN else []


def counted(count: int, unit: str) -> str:
    return f"{count:,} {unit}{'' if count == 1 else 's'}"


def _numbers(values: Sequence[float]) -> str:
    """As a tuple that can be pasted into `normalize`."""
    return f"({', '.join(f'{value:.5g}' for value in values)}{',' * (len(values) == 1)})"


def _statistics_lines(statistics: dict[str, Any]) -> Iterator[str]:
    if sizes := statistics["sizes"]:
        yield "Sizes: " + ", ".join(f"{name} {low:,} to {high:,}" for name, (low, high) in sizes.items())
    for group in statistics["channels"]:
        moments = f"mean={_numbers(group['mean'])}, std={_numbers(group['std'])}"
        yield f"Channels of {counted(group['samples'], 'sample')} with {group['kind']}: {moments}"
    if statistics["dropped"]:
        yield "Left out: " + ", ".join(f"{cause} {count:,}" for cause, count in statistics["dropped"].items())
    for unit, rows in statistics["classes"].items():
        ignored = statistics["ignored"].get(unit, 0)
        total = sum(row["count"] for row in rows) + ignored
        yield f"Classes, by {unit}{f' ({ignored / total:.1%} ignored)' if ignored else ''}:"
        for row in sorted(rows, key=lambda row: -row["count"])[:_CLASSES_SHOWN]:
            share = f"{row['count']:>15,} {row['count'] / total:>7.2%}"
            yield f"  {row['id']:>5} {row['name']:<24.24} {share}  in {counted(row['samples'], 'sample')}"
        yield from [f"  and {len(rows) - _CLASSES_SHOWN:,} rarer"] if len(rows) > _CLASSES_SHOWN else []
    if unseen := statistics["unseen_classes"]:
        yield f"Classes not seen: {some_of(unseen, 10)}"
