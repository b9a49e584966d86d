"""Where a loader is after peeks, passes that are left early, and passes in several threads."""

import itertools
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import ids, numbered

import streamseg as ss

COUNT = 24
SHUFFLED = numbered(COUNT).shuffle()


def some(loader, steps):
    return ids(itertools.islice(loader, steps))


@given(
    st.lists(st.integers(1, COUNT), max_size=6), st.sampled_from([SHUFFLED, ss.sources.stream([*SHUFFLED]).shuffle()])
)
def test_each_pass_that_is_more_than_a_peek_is_the_next_epoch(lengths, pipe):
    loader, epoch = pipe.loader(0), 0
    for steps in lengths:
        assert some(loader, steps) == some(pipe.at_epoch(epoch), steps)
        epoch += steps > 2


def test_an_unshuffled_pass_that_is_left_early_starts_again_with_new_draws():
    loader = numbered(COUNT).random_map(lambda sample, rng: (sample.key, rng.random())).shard(1, 2).loader(1)
    keys, draws = zip(*(one for _ in range(3) for one in itertools.islice(loader, 4)), strict=True)
    assert (keys, len(set(draws))) == (("1", "3", "5", "7") * 3, 12)


def test_a_rank_cannot_know_whether_the_others_left_an_epoch_until_it_is_told():
    pipe = SHUFFLED.shard(0, 2)
    loader = pipe.loader(0)
    assert some(loader, 6)[:2] == some(loader, 2)
    with pytest.raises(RuntimeError, match=r"epoch 0 was left early.*set_epoch"):
        list(loader)
    for epoch in (0, 1, 1, 2):
        loader.set_epoch(epoch)
        assert some(loader, 6) == some(pipe.at_epoch(epoch), 6)


@given(st.integers(1, COUNT // 2 - 1), st.integers(1, 2), st.booleans())
def test_a_peek_moves_neither_a_pass_under_way_nor_a_loaded_position(steps, looks, is_sharded):
    pipe = SHUFFLED.shard(1, 2) if is_sharded else SHUFFLED
    loader, resumed = pipe.loader(0), pipe.loader(0)
    seen = some(training := iter(loader), steps)
    some(loader, min(looks, steps))
    resumed.load_state_dict(loader.state_dict())
    some(resumed, min(looks, COUNT // 2 - 1 - steps))
    assert seen + ids(resumed) == seen + ids(training) == ids(pipe.at_epoch(0))
    assert loader.epoch == resumed.epoch == 1


def test_a_peek_while_the_loop_is_at_the_last_batch_skips_nothing_of_the_next_epoch():
    loader = SHUFFLED.loader(0)
    for number, _ in enumerate(loader):
        some(loader, number == COUNT - 1)
        state = loader.state_dict()
    assert (state["epoch"], state["position"]) == (1, 0)


def test_an_iterator_that_is_kept_does_not_hold_the_state_back():
    loader = SHUFFLED.loader(0)
    some(kept := iter(loader), 9)
    some(loader, 5)
    assert (loader.epoch, loader.state_dict()["position"]) == (1, 5)
    assert next(kept).key == SHUFFLED[9].key


def slowly(sample):
    time.sleep(0.002)
    return sample


@pytest.mark.parametrize("workers", [0, 2])
def test_threads_share_an_endless_loader_or_one_iterator(workers):
    for shared in (SHUFFLED.map(slowly).repeat().loader(workers), iter(SHUFFLED.map(slowly).loader(workers))):
        with ThreadPoolExecutor(3) as pool:
            parts = list(pool.map(some, [shared] * 3, [COUNT // 3] * 3))
        assert sorted(itertools.chain(*parts)) == list(range(COUNT))


def test_two_threads_that_each_read_the_same_shuffled_epoch_are_refused():
    loader = SHUFFLED.loader(0)
    some(ours := iter(loader), 1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(some, loader, 5).result()
    with pytest.raises(RuntimeError, match="two threads"):
        list(ours)
