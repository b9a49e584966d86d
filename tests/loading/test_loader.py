"""Epochs, state and workers, within one process tree."""

import itertools
import json
import pickle
import threading
import warnings

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from support import PROJECT, augmented, contents, ids, numbered, real_keys

import streamseg as ss

THREADS, PROCESSES = {"workers": 2}, {"workers": 2, "executor": "processes"}
EXECUTORS = [
    pytest.param({"workers": 0}, id="inline"),
    pytest.param(THREADS, id="threads"),
    pytest.param(PROCESSES, id="processes"),
]


def keys(batches):
    return [batch.keys for batch in batches]


@given(st.integers(0, 99), st.integers(1, 9), st.sampled_from([1, 32]), st.integers(1, 3))
def test_zero_one_and_three_workers_give_identical_bytes(shapes_folder, seed, size, stride, prefetch):
    source = ss.sources.segmentation(shapes_folder / "images", shapes_folder / "labels")
    pipe = augmented(source.seed(seed).shuffle().take(10)).batch(size, stride=stride)
    none, one, three = (contents(pipe.loader(workers, prefetch=prefetch)) for workers in (0, 1, 3))
    assert none == one == three


@pytest.mark.parametrize("options", EXECUTORS)
def test_each_pass_is_a_new_epoch_without_set_epoch(shapes, options):
    pipe = augmented(shapes.shuffle()).batch(4)
    with pipe.loader(**options) as loader:
        passes = [contents(loader) for _ in range(3)]
    assert passes == [contents(pipe.at_epoch(epoch)) for epoch in range(3)] == [contents(pipe) for _ in range(3)]
    assert passes[0] != passes[1]


@pytest.mark.parametrize("options", EXECUTORS)
def test_a_third_party_transform_draws_by_sample_and_epoch(options):
    def dropout(sample, rng):
        return torch.rand((), generator=torch.Generator().manual_seed(int(rng.integers(2**63)))).item()

    pipe = numbered(8).random_map(dropout)
    with pipe.loader(**options) as loader:
        draws = [*loader, *loader]
    assert len(set(draws)) == 16
    assert draws == [*pipe, *pipe] != [*pipe.seed(1)] * 2


def test_a_pinned_pipe_stays_and_set_epoch_jumps():
    pipe = numbered(9).shuffle()
    pinned, loader = pipe.at_epoch(5).loader(0), pipe.loader(0)
    pinned.set_epoch(2)
    loader.sampler.set_epoch(5)
    assert ids(pinned) == ids(pinned) == ids(loader)
    assert (pinned.epoch, loader.epoch) == (5, 6)


def test_a_peek_in_the_middle_of_a_pass_does_not_disturb_it():
    loader, seen = numbered(6).loader(1), []
    for sample in loader:
        seen.append(sample)
        assert len(seen) == 6 or next(iter(loader)).key == "0"
    assert (ids(seen), loader.epoch) == (list(range(6)), 1)


@pytest.mark.parametrize("options", EXECUTORS)
def test_an_endless_loader_goes_on_where_it_stopped(options):
    pipe = numbered(5).shuffle().repeat().batch(3)
    with pipe.loader(**options) as loader:
        first = iter(loader)
        seen = [next(first), *itertools.islice(loader, 2), next(first)]
        loader.set_epoch(3)
        seen += itertools.islice(loader, 3)
    assert keys(seen) == keys(itertools.islice(pipe, 7))
    with pytest.raises(TypeError, match="no length"):
        len(loader)


@pytest.mark.parametrize("options", EXECUTORS)
@pytest.mark.parametrize("taken", [0, 1, 3, 4, "after the loop"])
def test_resuming_twice_gives_the_unbroken_stream(shapes, options, taken):
    pipe = augmented(shapes.shuffle()).batch(6)

    def take(state, count):
        with pipe.loader(**options) as loader:
            loader.load_state_dict(json.loads(json.dumps(state)))
            endless = itertools.chain.from_iterable(itertools.repeat(loader))
            return contents(
                loader if count == "after the loop" else itertools.islice(endless, count)
            ), loader.state_dict()

    first, state = take(pipe.loader().state_dict(), taken)
    second, state = take(state, 1)
    rest, _ = take(state, 11 - len(first))
    assert first + second + rest == [batch for _ in range(3) for batch in contents(pipe)]


layouts = st.tuples(st.integers(1, 5), st.integers(1, 4), st.integers(0, 3))


@given(st.integers(1, 50), st.lists(layouts, max_size=3), layouts)
def test_resuming_on_other_ranks_and_batch_sizes_sees_each_sample_once(count, stops, last):
    source, seen = numbered(count).shuffle(), []
    state = source.loader().state_dict()
    for size, world, steps in [*stops, (*last[:2], None)]:
        if state["epoch"] == 0:
            loaders = [source.shard(rank, world).batch(size).loader(0) for rank in range(world)]
            for loader in loaders:
                loader.load_state_dict(state)
            for step in zip(*(itertools.islice(loader, steps) for loader in loaders), strict=True):
                seen += real_keys(step)
            state = loaders[0].state_dict()
            assert all(loader.state_dict() == state for loader in loaders)
    assert list(map(int, seen)) == ids(source)
    assert (state["epoch"], state["position"]) == (1, 0)


def test_resume_reads_no_skipped_sample_and_survives_probes():
    read = []
    loader = numbered(10).map(lambda sample: read.append(sample.key) or sample).loader(0)
    early = iter(loader)
    loader.load_state_dict(loader.state_dict() | {"position": 8})
    iter(loader)
    loader.set_epoch(0)
    assert loader.state_dict()["position"] == 8
    assert (ids(early), read) == ([8, 9], ["8", "9"])


def test_loading_state_moves_a_pass_that_is_under_way():
    loader = numbered(10).loader(2)
    running = iter(loader)
    next(running)
    state = loader.state_dict()
    next(running), next(running)
    loader.load_state_dict(state)
    assert next(running).key == "1"


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: numbered(9).shuffle(), "another size"),
        (lambda: ss.sources.samples([ss.Sample(key) for key in "abcdefgh"]).shuffle(), "other sample keys"),
        (lambda: numbered(8), "another order"),
        (lambda: numbered(8).filter(lambda s: s.key != "1").shuffle(), "another order"),
        (lambda: numbered(8).shuffle().seed(1), "another seed"),
        (lambda: numbered(8).shuffle().at_epoch(2), "pinned"),
    ],
)
def test_state_from_another_pipe_is_refused(other, message):
    with pytest.raises(ValueError, match=message):
        other().loader().load_state_dict(numbered(8).shuffle().loader().state_dict())


@pytest.mark.parametrize("change", [{"version": 2}, {"position": 9}, {"position": -1}, {"epoch": "0"}])
def test_damaged_or_newer_state_is_refused(change):
    loader = numbered(8).loader()
    with pytest.raises(ValueError, match=r"damaged|upgrade"):
        loader.load_state_dict(loader.state_dict() | change)


def test_state_of_format_1_resumes():
    frozen = json.loads((PROJECT / "tests/fixtures/loader_state_v1.json").read_text())
    source = numbered(20).seed(3).filter(lambda sample: sample.key != "4").shuffle().take(15).repeat(2)
    loader = source.loader(0)
    loader.load_state_dict(frozen["state"])
    assert ids(loader) == frozen["rest_of_the_epoch"]


class Odd(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")
        self.code = code


@pytest.mark.parametrize("options", EXECUTORS)
def test_a_users_error_comes_in_order_whole_and_names_the_sample(options):
    def fail(sample):
        if sample.key == "3":
            raise Odd(code=7)
        return sample

    seen = []
    with pytest.raises(Odd, match="code 7") as caught:
        seen.extend(numbered(9).map(fail).loader(**options))
    assert (ids(seen), caught.value.code) == ([0, 1, 2], 7)
    assert caught.value.__notes__ == ["in step map(fail) on sample '3'"]


@pytest.mark.parametrize("options", EXECUTORS)
def test_stop_iteration_from_a_map_does_not_end_the_epoch(options):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(numbered(3).map(lambda sample: next(iter(()))).loader(**options))


def test_after_an_error_or_close_a_pass_does_not_end_in_silence():
    failures = [OSError("once")]

    def flaky(sample):
        if sample.key == "1" and failures:
            raise failures.pop()
        return sample

    loader = numbered(4).map(flaky).loader(2)
    running = iter(loader)
    next(running)
    with pytest.raises(OSError, match="once"):
        next(running)
    assert next(running).key == "1"
    loader.close()
    assert ids(running) == [2, 3]


@pytest.mark.parametrize("options", EXECUTORS)
def test_one_thread_budget_and_the_users_settings_stay(options):
    import cv2

    before = torch.get_num_threads(), cv2.getNumThreads()
    torch.set_num_threads(2)
    try:
        pipe = numbered(4).map(lambda s: s.replace(label=torch.get_num_threads())).batch(1)
        assert set(pipe.map(lambda b: (b.labels.item(), torch.get_num_threads())).loader(**options)) == {(1, 1)}
        later = []
        thread = threading.Thread(target=lambda: later.append(torch.get_num_threads()))
        thread.start()
        thread.join()
        assert (torch.get_num_threads(), later, cv2.getNumThreads()) == (2, [2], before[1])
    finally:
        torch.set_num_threads(before[0])


@pytest.mark.parametrize("options", EXECUTORS)
def test_unbatched_samples_are_the_same_from_any_executor(shapes, options):
    pipe = augmented(shapes).views(lambda view: view.flip())
    for ours, plain in zip(pipe.loader(**options), pipe, strict=True):
        assert np.array_equal(ours.views[0].image, plain.views[0].image)
        assert ours.meta == plain.meta


def test_prefetch_is_bounded():
    started = []
    loader = numbered(100).map(lambda sample: started.append(1) or sample).loader(2, prefetch=3)
    running = iter(loader)
    next(running)
    running._run.pause()  # waits for every job that was handed out
    assert len(started) == 1 + 2 * 3


def test_torchruns_variables_are_found_late(monkeypatch):
    sharded = numbered(6).shard()
    monkeypatch.setenv("RANK", "1")
    monkeypatch.setenv("WORLD_SIZE", "3")
    assert ids(sharded) == [1, 4]


@pytest.mark.filterwarnings("error::streamseg.DataWarning")
def test_only_rank_0_may_load_a_fixed_pipe_without_shard(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "3")
    pipe = numbered(6)
    ways = (lambda p: p.batch(1), lambda p: p.loader(1), lambda p: p.batch(1).through(iter))
    monkeypatch.setenv("RANK", "0")
    assert [len(list(way(pipe))) for way in ways] == [6] * 3
    monkeypatch.setenv("RANK", "1")
    assert [len(list(way(pipe.shard(0, 1)))) for way in ways] == [6] * 3
    for way in ways:
        with pytest.raises(ValueError, match=r"3 ranks.*shard\(0, 1\)"):
            next(iter(way(pipe)))
    assert ids(pipe) == [*range(6)]


def test_ranks_without_shard_are_refused_what_they_would_all_draw_alike_but_may_look(monkeypatch, shapes, tmp_path):
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    for pipe in (shapes.shuffle().decode(), shapes.decode().random_flip(), shapes.take(3).zip(shapes.shuffle())):
        with pytest.raises(ValueError, match=r"2 ranks.*shard\(0, 1\)"):
            next(iter(pipe))
    source = shapes.take(4).shuffle()
    with warnings.catch_warnings(action="error", category=ss.DataWarning):
        assert len(list(source.shard(0, 1))) == 4
        assert len(list(ss.sources.stream(source).take(4).shard())) == 2
        assert source.decode().replay(source[0].key).key == source[0].key
        assert source.show(2, size=32).width > 64
        assert source.decode().profile(1, seconds=0.001).samples > 0
        assert ss.check(source, progress=False).ok
        assert len(ss.balanced_weights(source)) == 4
        ss.pack(source, tmp_path / "shards")
    assert len(ss.sources.shards(tmp_path / "shards")) == 4


class Lazy:
    def __init__(self, name, bad=()):
        self.name, self.bad, self.was_read = name, bad, False

    def __len__(self):
        return 6

    def __getitem__(self, index):
        self.was_read = True
        if index in self.bad:
            raise ss.DataError(self.name, "it is bad")
        return ss.Sample(f"{self.name}-{index}")


@pytest.mark.parametrize("is_joined", [False, True])
def test_a_lazy_sequence_refuses_the_state_of_another_and_takes_one_without_its_keys(is_joined):
    def loader(sequence, **options):
        pipe = ss.sources.samples(sequence)
        return (ss.concat([numbered(2), pipe, numbered(2)]) if is_joined else pipe).loader(**options)

    state = loader(sequence := Lazy("train"), **PROCESSES).state_dict() | {"position": 4}
    assert not sequence.was_read  # in this process, whose files later workers would share
    with pytest.raises(ValueError, match="other sample keys"):
        loader(Lazy("val")).load_state_dict(state)
    for saved in (state, state | {"dataset": state["dataset"].partition("/")[0]}):
        for bad in ((), (0,)):
            (resumed := loader(Lazy("train", bad))).load_state_dict(saved)
            assert next(iter(resumed)).key.endswith("train-2" if is_joined else "train-4")


@pytest.mark.parametrize("count", range(1, 12))
@pytest.mark.parametrize(("tail", "drop_last"), [("pad", False), ("drop", False), ("pad", True)])
@pytest.mark.filterwarnings("ignore:an epoch is empty")
def test_the_length_of_dataset_cuts_the_fillers_from_gathered_results(count, tail, drop_last):
    loaders = [numbered(count).shard(rank, 3, tail=tail).batch(2, drop_last=drop_last).loader(0) for rank in range(3)]
    ranks = [list(loader) for loader in loaders]
    gathered = itertools.chain(*zip(*([key for batch in own for key in batch.keys] for own in ranks), strict=True))
    assert sorted(itertools.islice(gathered, len(loaders[1].dataset))) == sorted(real_keys(itertools.chain(*ranks)))


def test_dataset_names_the_classes_and_has_no_length_on_ranks_that_read_everything(shapes_folder, monkeypatch):
    source = ss.sources.segmentation(shapes_folder / "images", shapes_folder / "labels", class_names=list("abcd"))
    assert source.loader().dataset.metainfo["classes"] == tuple("abcd")
    monkeypatch.setenv("RANK", "0")
    monkeypatch.setenv("WORLD_SIZE", "2")
    with pytest.raises(TypeError, match="shard"):
        len(source.loader().dataset)


def test_a_loader_pickles_with_its_position():
    loader = numbered(5).repeat().map(lambda sample: sample.key).loader(1)
    next(iter(loader))
    assert next(iter(pickle.loads(pickle.dumps(loader)))) == "1"


def test_the_callers_autocast_does_not_reach_a_map():
    pipe = numbered(1).map(lambda sample: (torch.ones(2, 2) @ torch.ones(2, 2)).dtype)
    with torch.autocast("cpu"):
        assert [*pipe.loader(0), *pipe.loader(1)] == [torch.float32] * 2


def test_an_epoch_that_is_all_dropped_warns():
    with pytest.warns(ss.DataWarning, match="epoch is empty"):
        assert list(numbered(3).batch(4, drop_last=True)) == []
