"""Pipes under torch's DataLoader and among torchdata's nodes."""

import itertools
import random

import pytest
import torch
from support import augmented, contents, ids, numbered, real_keys
from torch.utils.data import DataLoader, IterableDataset, get_worker_info
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes
from torchdata.stateful_dataloader import StatefulDataLoader

import streamseg as ss


@pytest.mark.parametrize("options", [{}, {"num_workers": 2}, {"num_workers": 2, "multiprocessing_context": "spawn"}])
def test_a_pinned_pipe_gives_the_same_batches_under_dataloader(shapes, options):
    pipe = augmented(shapes.shuffle().at_epoch(2)).map(lambda sample: sample).batch(4)
    assert contents(DataLoader(pipe, batch_size=None, **options)) == contents(pipe)


def test_an_unpinned_pipe_takes_each_order_from_the_shared_seed():
    def passes(**options):
        loader = DataLoader(pipe, batch_size=None, generator=torch.Generator().manual_seed(0), **options)
        return [real_keys(loader), real_keys(loader)]

    pipe = numbered(21).shuffle().batch(2)
    first, second = passes()
    assert sorted(first) == sorted(second) == sorted(map(str, range(21)))
    assert first != second
    for long_lived in (False, True):
        once, again = passes(num_workers=2, persistent_workers=long_lived)
        assert once == first != again
        assert sorted(again) == sorted(first)
    assert real_keys(pipe) == real_keys(pipe.at_epoch(0))


def test_streams_come_once_under_dataloader_even_around_another_pipe():
    filtered = numbered(20).decode().filter(lambda sample: int(sample.key) % 3).batch(2)
    nested = ss.sources.stream(numbered(9).concat(IterableWrapper([ss.Sample("x")]))).batch(2)
    for pipe in (filtered, nested):
        assert real_keys(DataLoader(pipe, batch_size=None, num_workers=2)) == real_keys(pipe)


def test_a_pipe_is_a_node_with_epochs_and_state():
    pipe = numbered(10).shuffle()

    def make():
        return nodes.Loader(nodes.Mapper(nodes.Batcher(pipe.to_node(2), 2), ids))

    loader = make()
    epochs = [list(loader), list(loader)]
    assert epochs == [[list(map(int, b.keys)) for b in pipe.at_epoch(e).batch(2)] for e in range(2)]
    running = iter(loader)
    next(running)
    resumed = make()
    resumed.load_state_dict(loader.state_dict())
    assert list(resumed) == list(running) != []


def test_a_node_is_a_source_and_a_stream_is_a_node():
    node = nodes.Mapper(nodes.IterableWrapper(range(5)), lambda n: ss.Sample(str(n), label=n))
    pipe = ss.sources.stream(node).batch(2).map(lambda batch: batch.labels.tolist())
    assert list(pipe) == list(pipe.loader(2)) == [[0, 1], [2, 3], [4]]
    assert list(nodes.Loader(nodes.Prefetcher(pipe.to_node(1), 2))) == [[0, 1], [2, 3], [4]]


def test_a_dataloader_inside_a_stream_and_a_pipe_inside_a_map():
    inner = numbered(8).batch(2)
    assert real_keys(ss.sources.stream(DataLoader(inner, batch_size=None, num_workers=2))) == real_keys(inner)
    assert list(DataLoader(numbered(2).map(lambda s: len(list(inner))), batch_size=None, num_workers=2)) == [4, 4]


def test_ranks_that_share_no_seed_are_refused_unless_the_epoch_is_chosen():
    with pytest.raises(ValueError, match=r"share no seed.*at_epoch"):
        list(DataLoader(numbered(8).shuffle().shard(0, 2), batch_size=None))
    ranks = [DataLoader(numbered(8).shuffle().at_epoch(3).shard(rank, 2), batch_size=None) for rank in range(2)]
    assert sorted(ids(ranks[0]) + ids(ranks[1])) == list(range(8))


class Wrapping(IterableDataset):
    def __init__(self, pipe):
        self.pipe = pipe

    def __iter__(self):
        return iter(self.pipe)


def test_a_pipe_that_never_learns_of_a_new_pass_is_refused_if_it_draws():
    drawing = numbered(6).random_map(lambda sample, rng: sample)
    with pytest.raises(ValueError, match="cannot reach the pipe"):
        list(DataLoader(Wrapping(drawing), batch_size=None, num_workers=1))
    for pipe in (drawing.at_epoch(1), numbered(6)):
        assert ids(DataLoader(Wrapping(pipe), batch_size=None, num_workers=2)) == list(range(6))


def test_a_dataloader_that_is_asked_to_shuffle_needs_a_shuffled_pipe():
    assert sorted(order := ids(DataLoader(numbered(30).shuffle(), batch_size=None, shuffle=True))) == [*range(30)]
    assert order != sorted(order)
    assert ids(DataLoader(numbered(3), batch_size=None, shuffle=False)) == [0, 1, 2]
    with pytest.raises(ValueError, match=r"shuffle=True.*add \.shuffle\(\)"):
        DataLoader(numbered(3), batch_size=None, shuffle=True)


def own_part():
    worker = get_worker_info()
    yield from range(15) if worker is None else range(worker.id, 15, worker.num_workers)


def in_any_order():
    return iter(random.sample(range(15), 15))


@pytest.mark.parametrize(("source", "repeatable"), [(own_part, True), (own_part, False), (in_any_order, False)])
def test_a_source_that_differs_among_workers_gives_each_item_once(source, repeatable):
    pipe = ss.sources.stream(source, repeatable=repeatable)
    assert sorted(DataLoader(pipe, batch_size=None, num_workers=2)) == list(range(15))


@pytest.mark.parametrize("workers", [0, 2])
def test_stateful_dataloader_resumes_exactly_or_is_refused(workers):
    def interrupted(pipe, steps):
        old, new = (StatefulDataLoader(pipe, batch_size=None, num_workers=workers) for _ in range(2))
        seen = ids(itertools.islice(old, steps))
        new.load_state_dict(old.state_dict())
        return seen + ids(new)

    pipe = numbered(11).shuffle()
    with pytest.raises(ValueError, match=r"pipe\.loader\(\)"):
        interrupted(pipe, 4)
    assert interrupted(pipe.at_epoch(2), 4) == ids(pipe.at_epoch(2))
    assert sorted(interrupted(pipe, None)) == sorted([*range(11)] * 2)


@pytest.mark.parametrize("is_stream", [False, True])
@pytest.mark.parametrize("taken", range(4))
def test_a_nodes_copy_goes_on_as_the_node_does_from_any_point(is_stream, taken):
    pipe = (ss.sources.stream(list(numbered(7))) if is_stream else numbered(7)).shuffle().batch(2, drop_last=True)
    old, new = pipe.to_node(1), pipe.to_node(1)
    list(itertools.islice(old, taken))
    new.reset(old.state_dict())
    assert real_keys(new) == real_keys(old) == real_keys(pipe.at_epoch(0))[2 * taken :]
    old.reset(), new.reset()
    assert real_keys(new) == real_keys(old) == real_keys(pipe.at_epoch(1))


def test_a_data_error_keeps_its_path_under_dataloader(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(ss.DataError, match="empty file") as caught:
        list(DataLoader(ss.sources.images(tmp_path).decode(), batch_size=None, num_workers=1))
    assert caught.value.path == str(tmp_path / "a.png")
