"""Loader state: a few JSON-safe values under fixed keys, the same on every rank."""

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from streamseg._loading.jobs import Mark
from streamseg._loading.program import Program

VERSION = 1
_MISMATCHES = {
    "samples": "a data set of another size",
    "dataset": "a data set with other sample keys",
    "order": "another order",
    "seed": "another seed",
}


class Cursor(NamedTuple):
    """A point in the global sequence. It is the same on every rank."""

    epoch: int
    position: int
    mark: Mark = Mark()


def why_not_resumable(program: Program, cursor: Cursor) -> str | None:
    source, fed = program.source, program.source.fed
    if source.plan is None and fed is None:
        return "this stream cannot resume: its position cannot be found again without reading it from the start"
    if fed and not fed.feed.can_resume:
        return "this stream cannot resume: its source has no state_dict and load_state_dict; see stream(repeatable=)"
    if cursor.mark.state is None:
        return "this stream cannot resume: its source's state holds more than numbers, text, arrays, lists and dicts"
    may_drop_samples = source is not fed or program.error_limit is not None
    if program.is_stream and may_drop_samples and program.place().world_size > 1:
        return "a stream on several ranks cannot resume: each is at another position; filter before decode()"
    return None


def save(program: Program, cursor: Cursor, lazy_keys: Callable[[], str]) -> dict[str, Any]:
    """`lazy_keys` gives what is known of keys that the listing's digest leaves out."""
    if reason := why_not_resumable(program, cursor):
        raise TypeError(f"{reason}; to checkpoint without its position, give your trainer the pipe itself")
    data: dict[str, Any] = {}
    if plan := program.source.plan:
        dataset = f"{plan.listing.digest}/{lazy_keys()}".removesuffix("/")
        data = {"samples": len(plan.listing), "dataset": dataset, "order": plan.order.description}
    elif fed := program.source.fed:
        # As text, since a distributed checkpoint would take a dict apart, and its keys could change.
        data = {"samples": -1, "dataset": fed.feed.digest, "order": fed.description, "mark": json.dumps(cursor.mark)}
    return {"version": VERSION, **data, "seed": program.seed, "epoch": cursor.epoch, "position": cursor.position}


def load(program: Program, state: Mapping[str, Any], lazy_keys: Callable[[], str]) -> Cursor:
    own = save(program, Cursor(0, 0), lazy_keys)
    if not isinstance(state, Mapping) or "version" not in state:
        raise ValueError(f"expected the result of Loader.state_dict(), got {state!r:.100}")
    if state["version"] != VERSION:
        raise ValueError(
            f"the state has format version {state['version']!r}, but this release reads {VERSION}; upgrade"
        )
    if missing := own.keys() - state.keys():
        raise ValueError(f"the state lacks {', '.join(sorted(missing))}; expected the result of Loader.state_dict()")
    if own["dataset"].partition("/")[0] == state["dataset"] or str(state["dataset"]).startswith(f"{own['dataset']}/"):
        own["dataset"] = state["dataset"]  # only one side knows the lazy keys
    for name, what in _MISMATCHES.items():
        if state[name] != own[name]:
            raise ValueError(
                f"the state comes from {what} ({name} was {state[name]!r}, and is {own[name]!r} now), so resuming "
                "would repeat and skip samples; restore the old pipe, or start a new epoch with set_epoch"
            )
    cursor = Cursor(state["epoch"], state["position"])
    length = program.source.plan and program.source.plan.order.length
    if not all(type(value) is int and value >= 0 for value in cursor[:2]) or (length and cursor.position > length):
        raise ValueError(f"the state is damaged: epoch {cursor.epoch!r}, position {cursor.position!r}")
    if program.epoch not in (None, cursor.epoch):
        raise ValueError(f"the state is in epoch {cursor.epoch}, but the pipe is pinned by at_epoch({program.epoch})")
    return cursor._replace(mark=_mark(state["mark"], cursor.position)) if "mark" in own else cursor


def _mark(text: Any, position: int) -> Mark:
    try:
        mark = Mark(*msgspec.json.decode(text, type=tuple[int, int, int, str]))
    except (msgspec.DecodeError, TypeError):
        mark = None
    if mark is None or min(mark[:3]) < 0 or mark.position > position:
        raise ValueError(f"the state is damaged: mark {text!r:.60}, position {position}")
    return mark
