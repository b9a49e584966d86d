"""A user's iterable as a source: shuffled through a buffer, sharded and resumed."""

import itertools
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import ids, numbered
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes

import streamseg as ss

stream = ss.sources.stream
COUNT = 23


class Counting:
    """An iterable with state, which notes what was read."""

    def __init__(self):
        self.next, self.read = 0, []

    def __iter__(self):
        while self.next < COUNT:
            self.next += 1
            self.read.append(self.next - 1)
            yield self.next - 1
        self.next = 0

    def state_dict(self):
        return {"next": self.next}

    def load_state_dict(self, state):
        self.next = state["next"]


SOURCES = {
    "list": lambda: stream(list(range(COUNT))),
    "generator": lambda: stream(lambda: (n for n in range(COUNT)), repeatable=True),
    "datapipe": lambda: stream(IterableWrapper(range(COUNT)).map(int), repeatable=True),
    "node": lambda: stream(nodes.Mapper(nodes.IterableWrapper(range(COUNT)), int)),
    "stateful": lambda: stream(Counting()),
}


def drawing(value, rng):
    return value, int(rng.integers(1000))


def taken(loader, count):
    """Across epochs."""
    return list(itertools.islice(itertools.chain.from_iterable(itertools.repeat(loader)), count))


@settings(max_examples=60)
@given(
    st.sampled_from(list(SOURCES)),
    st.sampled_from([None, 1, 5, 100]),
    st.sampled_from([1, 2, None]),
    st.integers(0, 60),
    st.integers(0, 2),
)
def test_resuming_anywhere_gives_the_unbroken_stream(name, buffer, times, stop, workers):
    def loader():
        pipe = SOURCES[name]() if buffer is None else SOURCES[name]().shuffle(buffer=buffer)
        return (pipe if times == 1 else pipe.repeat(times)).random_map(drawing).loader(workers)

    first, second, third = loader(), loader(), loader()
    seen = taken(first, stop)
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    seen += taken(second, 3)
    third.load_state_dict(second.state_dict())
    assert seen + taken(third, 30) == taken(loader(), stop + 33)


def test_a_source_with_state_reads_at_most_a_buffer_again():
    first, second = (stream(source := Counting()).shuffle(buffer=5).loader(0) for _ in range(2))
    taken(first, 17)
    second.load_state_dict(first.state_dict())
    assert len(list(second)) == 6
    assert source.read == list(range(15, COUNT))


def test_a_buffer_shuffles_by_seed_and_epoch_and_loses_nothing():
    pipe = SOURCES["generator"]().shuffle(buffer=8)
    orders = [list(pipe), list(pipe), list(pipe.seed(1))]
    assert len({*map(tuple, orders), tuple(range(COUNT))}) == 4
    assert all(sorted(order) == list(range(COUNT)) for order in orders)
    assert list(pipe.loader(3)) == orders[0]
    later = stream(range(COUNT)).filter(lambda n: n % 2).take(9).shuffle(buffer=4)
    assert sorted(shuffled := list(later)) == list(range(1, 19, 2)) != shuffled


def test_ranks_share_one_sequence_and_one_state_which_other_ranks_resume():
    pipe = stream(lambda: (ss.Sample() for _ in range(COUNT)), repeatable=True).shuffle(buffer=6).take(20)
    old = [pipe.shard(rank, 3).loader(1) for rank in range(3)]
    seen = [sample for step in itertools.islice(zip(*old, strict=True), 3) for sample in step]
    assert old[0].state_dict() == old[1].state_dict() == old[2].state_dict()
    new = [pipe.shard(rank, 2).loader(1) for rank in range(2)]
    for loader in new:
        loader.load_state_dict(old[0].state_dict())
    seen += [sample for step in zip(*new, strict=True) for sample in step]
    assert ids(sample for sample in seen if not sample.is_filler) == ids(pipe)
    assert len(seen) == 21


def test_what_cannot_resume_says_why():
    with pytest.raises(TypeError, match="repeatable="):
        stream(lambda: iter(range(3))).loader().state_dict()
    odd = Counting()
    odd.state_dict = lambda: {"handle": object()}
    next(steps := iter(loader := stream(odd).loader(0)))
    with pytest.raises(TypeError, match="holds more than numbers"):
        loader.state_dict()
    assert len(list(steps)) == COUNT - 1


def test_state_of_another_stream_or_a_damaged_one_is_refused():
    taken(loader := SOURCES["generator"]().loader(0), 10)
    state = loader.state_dict()
    with pytest.raises(ValueError, match="another order"):
        SOURCES["generator"]().shuffle().loader().load_state_dict(state)
    with pytest.raises(ValueError, match="damaged"):
        loader.load_state_dict(state | {"mark": "[99, 0"})
    for shorter in (stream(lambda: iter(range(4)), repeatable=True), stream(range(4))):
        (loader := shorter.loader(0)).load_state_dict(state)
        with pytest.raises(ValueError, match="ends before"):
            list(loader)


class ByEpoch:
    def __init__(self):
        self.epoch = None

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __iter__(self):
        return iter([self.epoch] * 2)


def test_a_source_is_told_each_epoch_and_each_round():
    loader = stream(ByEpoch()).loader(0)
    loader.set_epoch(4)
    assert taken(loader, 4) == [4, 4, 5, 5]
    assert taken(stream(ByEpoch).repeat(2), 8) == taken(stream(ByEpoch).take(2).repeat(), 8) == [0, 0, 1, 1, 2, 2, 3, 3]


def test_a_peek_takes_nothing_from_a_source_that_keeps_its_place():
    loader = stream(Counting()).loader(1)
    next(iter(loader))
    assert list(loader) == list(loader) == list(range(COUNT))


@pytest.mark.parametrize("wrap", [lambda pipe: pipe, lambda pipe: pipe.loader(0), lambda pipe: pipe.to_node(0)])
def test_a_pipe_that_is_a_source_follows_the_streams_epochs(wrap):
    inner = numbered(12).shuffle()
    loader = stream(wrap(inner)).take(5).loader(1)
    next(iter(loader))
    assert [ids(loader), ids(loader)] == [ids(inner.at_epoch(epoch))[:5] for epoch in range(2)]


@pytest.mark.parametrize("is_pinned", [False, True])
def test_a_hugging_face_stream_resumes_and_is_whole_afterwards(is_pinned):
    datasets = pytest.importorskip("datasets")

    def loader():
        rows = datasets.Dataset.from_dict({"n": range(12)}).to_iterable_dataset(num_shards=4)
        pipe = stream(rows).map(lambda row: row["n"])
        return (pipe.at_epoch(1) if is_pinned else pipe).loader(0)

    old, new = loader(), loader()
    seen = taken(old, 17)
    new.load_state_dict(old.state_dict())
    seen += taken(new, 19)
    assert seen == taken(loader(), 36)
    assert sorted(seen) == sorted([*range(12)] * 3)


def test_a_hugging_face_state_from_a_source_that_was_never_told_its_epoch_resumes():
    datasets = pytest.importorskip("datasets")
    old, new = (stream(datasets.Dataset.from_dict({"n": range(6)}).to_iterable_dataset()).loader(0) for _ in range(2))
    taken(old, 4)
    new.load_state_dict(old.state_dict() | {"epoch": 3})
    assert [row["n"] for row in new] == [4, 5]
