"""Pipes of unknown length."""

import io
import itertools
import threading

import pytest
from support import augmented, contents, ids, numbered, real_keys

import streamseg as ss


def is_wide(sample):
    return sample.image.shape[1] > sample.image.shape[0]


def multiples(count, of=3):
    return numbered(count).decode().filter(lambda sample: int(sample.key) % of == 0)


@pytest.mark.parametrize("workers", [0, 3])
def test_a_filter_after_decode_gives_what_a_filter_on_the_listing_gives(shapes, workers):
    wide = {sample.key for sample in shapes.decode() if is_wide(sample)}
    stream = augmented(shapes.decode().filter(is_wide).shuffle()).batch(4).loader(workers)
    listed = augmented(shapes.shuffle().filter(lambda sample: sample.key in wide)).batch(4)
    assert [contents(stream), contents(stream)] == [contents(listed), contents(listed)]
    with pytest.raises(TypeError, match="no length"):
        len(stream)


def test_the_filter_runs_in_order_and_later_steps_in_threads():
    calls = []
    pipe = numbered(20).decode().filter(lambda s: not calls.append(s)).map(lambda s: threading.current_thread().name)
    assert all(name.startswith("streamseg") for name in pipe.loader(3))
    assert ids(calls) == list(range(20))


@pytest.mark.parametrize("endless", [False, True])
def test_a_filtered_stream_resumes(endless):
    pipe = multiples(30).shuffle()
    pipe = (pipe.repeat() if endless else pipe.repeat(2)).batch(3)
    first, second = pipe.loader(2), pipe.loader(0)
    seen = real_keys(itertools.islice(first, 4))
    second.load_state_dict(first.state_dict())
    assert seen + real_keys(itertools.islice(second, 3)) == real_keys(itertools.islice(pipe, 7))


def test_take_counts_what_passed_and_such_a_stream_refuses_state():
    pipe = multiples(30).take(3).repeat(2)
    assert ids(pipe) == [0, 3, 6] * 2
    with pytest.raises(TypeError, match="cannot resume"):
        pipe.loader().state_dict()


def test_several_ranks_need_an_endless_stream_or_a_count():
    with pytest.raises(ValueError, match="same number of steps"):
        list(multiples(30).shard(0, 2))
    assert ids(itertools.islice(multiples(7).repeat().shard(1, 2), 3)) == [3, 0, 6]
    assert [ids(multiples(14).take(4).shard(rank, 2)) for rank in range(2)] == [[0, 6], [3, 9]]


def test_a_rank_that_runs_dry_gets_fillers_only_if_no_other_can_leave_samples_out():
    with pytest.raises(ValueError, match=r"3 short of its share of take\(6\)"):
        list(multiples(14, of=2).take(6).shard(1, 2))
    with pytest.warns(ss.DataWarning, match="fillers"):
        ranks = [list(multiples(14).take(14).shard(rank, 2).batch(3)) for rank in range(2)]
    assert [[len(batch) for batch in batches] for batches in ranks] == [[3, 3, 1]] * 2
    assert sorted(map(int, real_keys(ranks[0] + ranks[1]))) == [0, 3, 6, 9, 12]


def test_without_workers_an_item_is_mapped_before_the_next_is_read():
    def files():
        for number in range(4):
            with io.StringIO(str(number)) as file:
                yield file

    assert real_keys(ss.sources.stream(files).map(lambda file: ss.Sample(file.read())).batch(3)) == list("0123")


def test_an_endless_stream_that_keeps_nothing_does_not_hang():
    nothing = numbered(3).decode().filter(lambda sample: False)
    for pipe in (nothing.repeat(), nothing.take(2).repeat()):
        with pytest.raises(ValueError, match="repeat"):
            next(iter(pipe))


def test_an_endless_iterable_goes_on_where_it_stopped_and_leaves_no_thread():
    before = set(threading.enumerate())  # an earlier test's pass may still await the collector
    loader = ss.sources.stream(itertools.count(), endless=True).map(lambda n: n * 2).loader(2)
    assert [*itertools.islice(loader, 3), *itertools.islice(loader, 3)] == [0, 2, 4, 6, 8, 10]
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith("streamseg")]


def test_a_generator_is_not_silently_empty_in_its_second_epoch():
    def samples():
        yield from (ss.Sample(), ss.Sample())

    again, once = ss.sources.stream(samples), ss.sources.stream(samples())
    assert ids(again) == ids(again) == ids(once) == [0, 1]
    with pytest.raises(RuntimeError, match="only once"):
        list(once)


def test_an_error_upstream_comes_after_what_was_before_it():
    seen = []
    with pytest.raises(ZeroDivisionError):
        seen.extend(ss.sources.stream(1 // (3 - n) for n in range(9)).map(str).loader(3))
    assert seen == ["0", "0", "1"]


def test_a_streams_last_batch_moves_to_the_next_epoch():
    loader = multiples(12).shuffle().batch(2).loader(1)
    assert len(list(itertools.islice(loader, 2))) == 2
    assert loader.epoch == 1
