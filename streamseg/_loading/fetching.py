"""Getting remote bytes well ahead of the workers, many requests at once, so that no worker waits for the network."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias, TypeVar

from streamseg._errors import DataError
from streamseg._listings.listing import Listing
from streamseg._loading.jobs import Entry, Epoch
from streamseg._steps.partners import partners_taken
from streamseg._steps.step import Chain
from streamseg._storage.ranges import fetchers
from streamseg._storage.waiting import result_of

Tag = TypeVar("Tag")
Fetch: TypeAlias = Callable[[Entry], Entry]
_REQUESTS_AT_ONCE = 64
_SAMPLES_AHEAD, _BYTES_AHEAD = 128, 256 << 20
_REFILLED_AT = 0.75
"""Of the lead. Requests that go in bursts find their code in the CPU's cache."""


@dataclass
class Awaited:
    """The sample whose bytes a pass is waiting for, as its listing and its index there. A timeout names it."""

    sample: tuple[Listing, int] | None = None

    def result(self, listing: Listing, entry: Entry, fetched: Future[Entry]) -> Entry:
        self.sample = listing, entry.listed_at
        try:
            return result_of(fetched)
        finally:
            self.sample = None


def fetch_for(listing: Listing, chain: Chain, epoch: Epoch, in_processes: bool) -> Fetch | None:
    """None if nothing is far away, or if `chain` will not read it."""
    is_far = listing.is_remote or (listing.keeps_reads and in_processes)
    if not is_far or not (listing.decodes or any(step.reads_files for step in chain.all_steps())):
        return None
    fetch = partial(_fetch, listing, chain if any(step.keeps_results for step in chain.all_steps()) else None)

    def with_partners(entry: Entry) -> Entry:
        try:
            name = epoch.name_of(entry.occurrence, listing.key(entry.listed_at))
        except DataError:  # as in _fetch
            return entry
        used = partners_taken(chain, name, epoch.scheduled_after(entry.rounds))
        return fetch(entry)._replace(partners=(*map(fetch, entry.partners[:used]), *entry.partners[used:]))

    return with_partners if chain.partners_needed() else fetch


def _fetch(listing: Listing, caching: Chain | None, entry: Entry) -> Entry:
    try:
        if caching and caching.is_stored(listing.reader(entry.record).identified(index=entry.listed_at)):
            return entry
        return entry._replace(files=listing.fetch(entry.record))
    except DataError:  # the worker meets it again, where it can be replaced and is raised in its turn
        return entry


def fetched_ahead(
    groups: Iterable[tuple[Tag, list[Entry]]], fetch: Fetch | None, listing: Listing, awaited: Awaited, first: int = 1
) -> Generator[tuple[Tag, list[Entry]], None, None]:
    """The same groups, whose entries hold their files. The lead grows step by step, so a peek fetches little.

    It begins with the `first` groups, which the caller is sure to take.
    """
    if fetch is None:
        yield from groups
        return
    pending: deque[tuple[Tag, list[tuple[Entry, Future[Entry]]]]] = deque()
    source, wanted, ahead, typical_bytes = iter(groups), 0, 0, 0.0
    with fetchers(_REQUESTS_AT_ONCE) as pool:
        while True:
            is_due = ahead <= _REFILLED_AT * wanted
            while is_due and (ahead < wanted if wanted else len(pending) < first) and (group := next(source, None)):
                pending.append((group[0], [(entry, pool.submit(fetch, entry)) for entry in group[1]]))
                ahead += len(group[1])
            if not pending:
                return
            tag, futures = pending.popleft()
            entries = [awaited.result(listing, *one) for one in futures]
            held = (own.files or {} for entry in entries for own in (entry, *entry.partners))
            size = sum(len(data) for files in held for data in files.values()) / len(entries)
            typical_bytes, ahead = max(size, 0.9 * typical_bytes, 1), ahead - len(entries)
            fitting = min(_SAMPLES_AHEAD, int(_BYTES_AHEAD / typical_bytes), 8 * max(wanted, len(entries)))
            wanted = max(fitting, 2 * len(entries))
            yield tag, entries
