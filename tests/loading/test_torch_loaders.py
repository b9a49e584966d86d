"""Pipes under torch's DataLoader and among torchdata's nodes."""

import pytest
import torch
from support import augmented, contents, ids, numbered, real_keys
from torch.utils.data import DataLoader
from torch.utils.data.datapipes.iter import IterableWrapper
from torchdata import nodes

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


def test_ranks_that_share_no_seed_are_warned():
    with pytest.warns(ss.DataWarning, match="share no seed"):
        list(DataLoader(numbered(8).shuffle().shard(0, 2), batch_size=None))


def test_a_data_error_keeps_its_path_under_dataloader(tmp_path):
    (tmp_path / "a.png").touch()
    with pytest.raises(ss.DataError, match="empty file") as caught:
        list(DataLoader(ss.sources.images(tmp_path).decode(), batch_size=None, num_workers=1))
    assert caught.value.path == str(tmp_path / "a.png")
