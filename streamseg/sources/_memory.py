"""Samples that come from the user's own code."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from streamseg._arguments import flag
from streamseg._listings.sequence import SampleSequence, SequenceListing
from streamseg._loading.feeds import Fed, Feed
from streamseg._loading.loader import Loader
from streamseg._loading.program import Program
from streamseg._pipe.datapipe import program_of
from streamseg._pipe.pipe import Pipe, listed_pipe
from streamseg._structures.classes import Classes
from streamseg._structures.sample import Sample

T = TypeVar("T")


def samples(sequence: SampleSequence) -> Pipe[Sample]:
    """The `Sample`s of a list, or of anything with `len` and indexing, which is then read in the workers.

    A sample without a key gets its index.
    """
    if isinstance(sequence, Mapping) or not (hasattr(sequence, "__len__") and hasattr(sequence, "__getitem__")):
        raise TypeError(f"samples takes a sequence, got a {type(sequence).__name__}; for an iterable, use stream")
    if len(sequence) == 0:
        raise ValueError("samples takes at least one sample")
    listing = SequenceListing(sequence)
    classes = Classes(ignore_index=sequence[0].ignore_index) if isinstance(sequence, list | tuple) else None
    return listed_pipe(listing, f"samples({type(sequence).__name__})", classes, is_decoded=True)


def stream(
    iterable: Iterable[T] | Callable[[], Iterable[T]], *, endless: bool = False, repeatable: bool = False
) -> Pipe[T]:
    """Items of unknown number, read in order: from a `torchdata.nodes` node, a DataPipe or any iterable.

    It has no length, and `shuffle` uses a buffer. Under `shard`, every rank reads all items and keeps its share.
    It resumes at once from a node, a sequence, or an object with `state_dict` and `load_state_dict`.
    If it has `set_epoch`, that is called before each epoch.

    Args:
        iterable: Read anew in each epoch. A generator can be read once only, so give its function instead.
        endless: Promise that it never ends, which lets it run on several ranks.
        repeatable: Promise that it gives the same items each time. It can then resume by reading past them.
    """
    if not isinstance(iterable, Iterable) and not callable(iterable):
        raise TypeError(f"stream takes an iterable or a function that makes one, got {iterable!r:.60}")
    source = Fed(_UsersFeed(iterable, flag("endless", endless), flag("repeatable", repeatable)))
    return Pipe(Program(source, (f"stream({type(iterable).__name__})",), may_have_pixels=True))


class _UsersFeed(Feed):
    """A pipe or a loader that is read as a stream follows the stream's epochs, and not its own."""

    def in_epoch(self, source: Any, epoch: int) -> Any:
        if isinstance(source, Pipe):
            return source.at_epoch(epoch) if program_of(source).has_epochs else source
        # A loader's state is in the next epoch after the last item, while its iterator's is not.
        return super().in_epoch(iter(source) if isinstance(source, Loader) else source, epoch)
