"""Which sample comes at which step on which rank."""

import itertools
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import augmented, ids, numbered, real_keys, sample_contents

import streamseg as ss


def is_odd(sample):
    return int(sample.key) % 2


def test_a_seeds_order_is_the_same_in_every_release():
    assert ids(numbered(12).shuffle()) == [2, 9, 1, 11, 3, 6, 4, 0, 10, 7, 5, 8]
    assert ids(numbered(1000).seed(7).shuffle().at_epoch(3).take(6)) == [146, 824, 624, 802, 795, 786]
    assert ids(numbered(4).shuffle().repeat().take(12)) == [2, 0, 1, 3, 2, 0, 3, 1, 0, 3, 1, 2]


@given(st.integers(1, 300), st.integers(-5, 5))
def test_a_shuffle_is_a_permutation(count, seed):
    assert sorted(map(int, numbered(count).seed(seed).shuffle().batch(count)[0].keys)) == list(range(count))


def test_shuffles_are_uniform():
    rounds = np.array(numbered(4).shuffle().repeat(4800).batch(4 * 4800)[0].keys, int).reshape(-1, 4)
    counts = Counter(map(tuple, rounds))
    assert len(counts) == 24
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_neighbouring_seeds_and_epochs_share_no_order():
    orders = {tuple(ids(numbered(30).shuffle().seed(s).at_epoch(e))) for s in range(4) for e in range(4)}
    assert len(orders) == 16


@pytest.mark.filterwarnings("ignore:an epoch is empty")
@settings(max_examples=200)
@given(st.integers(1, 40), st.integers(1, 6), st.integers(1, 7), st.sampled_from(["pad", "drop"]), st.booleans())
def test_ranks_take_equal_steps_and_together_make_the_global_batches(count, size, world, tail, drop_last):
    source = numbered(count).shuffle()
    pipes = [source.shard(rank, world, tail=tail).batch(size, drop_last=drop_last) for rank in range(world)]
    ranks = [list(pipe) for pipe in pipes]
    assert {len(batches) for batches in ranks} == {len(pipe) for pipe in pipes} == {len(ranks[0])}
    kept = count - count % (size * world if drop_last else world if tail == "drop" else 1)
    expected = [batch.keys for batch in source.take(kept).batch(size * world)]
    assert [real_keys(step) for step in zip(*ranks, strict=True)] == expected
    assert all(len({len(batch) for batch in step}) == 1 for step in zip(*ranks, strict=True))
    assert sum(int(batch.is_filler.sum()) for batches in ranks for batch in batches) == -kept % world


@pytest.mark.parametrize(("count", "world"), [(5, 2), (1, 4), (1, 2)])
def test_unbatched_ranks_flag_their_fillers(count, world):
    ranks = [list(numbered(count).shard(rank, world).map(lambda s: ss.Sample(s.key))) for rank in range(world)]
    assert len({len(samples) for samples in ranks}) == 1
    assert sorted(ids(s for samples in ranks for s in samples if not s.is_filler)) == list(range(count))


@pytest.mark.parametrize("workers", [1, 2])
def test_drop_last_does_not_depend_on_workers(workers):
    assert len(real_keys(numbered(15).batch(5, drop_last=True).loader(workers))) == 15


def test_shard_applies_last_wherever_it_is_written():
    early = ids(numbered(100).shard(0, 2).shuffle().take(40))
    assert early == ids(numbered(100).shuffle().take(40).shard(0, 2))
    assert len(early) == 20
    assert {key % 2 for key in early} == {key // 50 for key in early} == {0, 1}


def test_a_samples_pixels_do_not_depend_on_order_ranks_or_batch_mates(shapes):
    def pixels(*pipes):
        return dict(pair for pipe in pipes for batch in pipe for pair in sample_contents(batch))

    ranks = (augmented(shapes).shuffle().shard(rank, 3).batch(4, stride=16) for rank in range(3))
    assert pixels(*ranks) == pixels(augmented(shapes).batch(1))


@pytest.mark.parametrize("epoch", [0, 1])
@pytest.mark.parametrize(
    "order",
    [
        lambda p: p,
        lambda p: p.shuffle(),
        lambda p: p.take(9).shuffle().repeat(3),
        lambda p: p.repeat(2).shuffle(),
        lambda p: p.shuffle().take(9),
        lambda p: p.shuffle().repeat(),
        lambda p: p.repeat().take(33),
        lambda p: p.shuffle().filter(lambda s: s.key != "3").shuffle(),
    ],
)
def test_order_steps_apply_as_written(order, epoch):
    pipe = order(numbered(20).at_epoch(epoch))
    plain = ids(itertools.islice(pipe, 60))
    odd = [key for key in plain if key % 2]
    assert ids(itertools.islice(pipe.filter(is_odd), len(odd))) == odd
    assert ids(pipe.take(7)) == plain[:7]


def test_a_filter_on_the_listing_reads_no_file_and_keeps_the_length(tmp_path):
    for number in range(6):
        (tmp_path / f"{number}.png").touch()
    pipe = ss.sources.images(tmp_path).map(lambda s: s.replace(label=int(s.key[0]))).filter(lambda s: s.label > 3)
    assert (len(pipe.decode()), [sample.label for sample in pipe]) == (2, [4, 5])
    with pytest.warns(ss.DataWarning, match="kept none"):
        assert list(pipe.filter(lambda sample: False).batch(2)) == []


@pytest.mark.parametrize(
    "order",
    [
        lambda p: p.repeat(6),
        lambda p: p.repeat(2).shuffle().repeat(3),
        lambda p: p.repeat().take(60),
        lambda p: p.repeat().take(25).repeat(2),
    ],
)
def test_every_occurrence_draws_anew(order):
    pipe = order(numbered(10).shuffle()).random_map(lambda sample, rng: rng.random())
    assert len(set(pipe) | set(pipe)) == 2 * len(pipe)


def test_each_round_is_shuffled_anew():
    rounds = np.reshape(ids(numbered(20).shuffle().repeat().take(60)), (3, 20))
    assert len(set(map(tuple, rounds))) == 3
    assert (np.sort(rounds) == np.arange(20)).all()


def test_a_step_of_another_kind_changes_no_draw_and_one_of_the_same_kind_draws_apart(shapes):
    def flips(pipe):
        return [sample.meta.flip for sample in pipe]

    source = shapes.decode()
    assert flips(source.random_flip()) == flips(source.photometric_distortion().random_flip())
    assert any(flips(source.random_flip().random_flip()))
