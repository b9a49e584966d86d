"""Replay, profiles and the loader's wait report."""

import itertools
import json
from collections import Counter
from functools import partial

import pytest
from support import augmented, digest, noise, numbered, one, sample_contents

import streamseg as ss
from streamseg._cli.main import main
from streamseg._loading import loader as loader_module
from streamseg._loading import waits
from streamseg._watching import profiling, replaying, stopwatch


def alone(sample):
    return sample_contents(ss.sources.samples([sample]).batch(1)[0])[0]


def twice(items):
    for item in items:
        yield from (item, item)


PIPES = {
    "planned": lambda source: augmented(source.shuffle()),
    "repeated": lambda source: augmented(source.shuffle().repeat(2)),
    "one draw for the batch": lambda source: source.shuffle().decode().batch_random_resize(range(32, 64)),
    "filtered stream": lambda source: augmented(source.shuffle().decode().filter(lambda s: s.key != "0001")),
    "through": lambda source: augmented(source.shuffle().decode().through(twice)),
    "mixed": lambda source: ss.mix([augmented(source), augmented(source).flip()], [1, 2], num_samples=15),
    "weighted": lambda source: augmented(source.weighted([1, 1, 2, 1, 3], num_samples=9)),
    "tiles": lambda source: augmented(source.take(2).decode().tiles(height=128, width=128).shuffle()),
    "iterable": lambda source: augmented(ss.sources.stream(list(source)).shuffle()),
}


@pytest.mark.parametrize("name", PIPES)
def test_every_sample_of_an_epoch_is_replayed_bit_for_bit(shapes, name):
    pipe, turns = PIPES[name](shapes.take(5)).seed(4).batch(2), Counter()
    with pipe.loader(2) as loader:
        loader.set_epoch(7)
        for key, content in itertools.chain(*map(sample_contents, loader)):
            assert alone(pipe.replay(key, epoch=7, occurrence=turns[key])) == (key, content)
            turns[key] += 1
    assert len(turns) >= 4
    assert alone(pipe.replay(key)) != alone(pipe.replay(key, epoch=7))
    assert pipe.show(2, size=32).width > 64
    assert pipe.show_steps(size=32).height > 64
    assert pipe.profile((), seconds=0.001).stages[-1].milliseconds > 0


def test_another_ranks_sample_and_an_endless_pipes_later_turns(shapes):
    pipe = shapes.take(5).shuffle().repeat().decode().batch_random_resize(range(32, 64)).batch(2)
    steps = zip(*(pipe.shard(rank, 2) for rank in (0, 1)), strict=True)
    turns = Counter()
    for key, content in [x for step in itertools.islice(steps, 3) for batch in step for x in sample_contents(batch)]:
        assert alone(pipe.shard(0, 2).replay(key, occurrence=turns[key])) == (key, content)
        turns[key] += 1
    with pytest.raises(ValueError, match="occurrence="):
        pipe.replay("0000", epoch=1)


def test_replay_works_on_one_sample_and_explains_a_miss(shapes):
    seen = []
    pipe = shapes.take(9).decode().map(lambda sample: seen.append(sample.key) or sample)
    dropping = pipe.filter(lambda sample: sample.key != "0004")
    assert (pipe.batch(4).replay("0005").key, dropping.replay("0006").key, seen) == ("0005", "0006", ["0005", "0006"])
    misses = [
        (lambda: pipe.replay("0005.jpg"), "did you mean '0005'"),
        (lambda: pipe.replay("0020"), "leaves it out"),
        (lambda: pipe.repeat().replay("0020"), "leaves it out"),
        (lambda: pipe.replay("0005", occurrence=1), "1 time"),
        (lambda: dropping.replay("0004"), "filter drops"),
        (lambda: dropping.repeat().replay("0004"), "filter drops"),
        (lambda: pipe.through(twice).replay("x"), "no turn"),
    ]
    for call, message in misses:
        with pytest.raises(KeyError, match=message):
            call()


def test_each_stage_of_a_history_is_what_the_shorter_pipe_gives(shapes):
    pipes = [shapes.decode()]
    for step in (
        lambda p: p.random_resize(scale=(0.3, 0.5)),
        lambda p: p.through(twice),
        lambda p: p.random_rotate(30),
    ):
        pipes.append(step(pipes[-1]))
    stages = replaying.history(pipes[-1].batch(2)._program, "0002", 1, 0)
    assert [name.partition("(")[0] for name, _ in stages] == [
        "source",
        "decode",
        "random_resize",
        "through",
        "random_rotate",
    ]
    assert [alone(sample) for _, sample in stages[1:]] == [alone(pipe.replay("0002", epoch=1)) for pipe in pipes]


@pytest.mark.parametrize("is_stream", [False, True])
def test_a_history_follows_the_branch_and_the_joined_pipe_that_the_sample_took(shapes, is_stream):
    branching = shapes.take(2).decode().one_of(lambda b: b.flip(), lambda b: b.grayscale(), weights=(0, 1))
    pipe = ss.concat({"a": shapes.take(2).decode().flip(), "b": branching}).views(lambda view: view.flip())
    stages = replaying.history((pipe.through(iter) if is_stream else pipe)._program, "b/0001", 0, 0)
    assert [name for name, _ in stages][:4] == ["source", "decode()", "grayscale()", "views(flip())"]


def test_without_a_key_a_history_follows_the_first_sample_whatever_becomes_of_it(shapes):
    def keys(pipe):
        return [getattr(value, "key", value) for _, value in replaying.history(pipe._program, None, 0, 0)]

    assert keys(shapes.map(lambda sample: sample.replace(key="x")).map(repr).map(bool))[:2] == ["0000", "x"]
    assert keys(shapes.decode().filter(lambda sample: sample.key > "0001").map(bool)) == ["0002", "0002", True]
    assert keys(ss.sources.stream(iter(list(shapes))).decode()) == ["0000"] * 2
    shuffled = shapes.decode().through(iter).shuffle()
    assert keys(shuffled) == [next(iter(shuffled)).key] * 3
    with pytest.raises(ValueError, match="too few"):
        keys(shapes.take(0))


@pytest.fixture
def spend(monkeypatch):
    """Time passes only when a test says so."""
    now = [0.0]
    for module in (profiling, stopwatch, waits, loader_module):
        monkeypatch.setattr(module, "perf_counter", lambda: now[0])

    def spending(seconds):
        def spend(value):
            now[0] += seconds
            return value

        return spend

    return spending


def test_a_profile_gives_each_stage_its_own_time(spend):
    def halve(samples):
        yield from map(spend(0.016), itertools.islice(samples, 0, None, 2))

    pipe = (
        numbered(8)
        .repeat()
        .map(spend(0.001))
        .views(lambda view: view.map(spend(0.002)), lambda view: view.map(spend(0.004)))
        .through(halve)
        .batch(4)
        .map(spend(0.032))
    )
    profile = pipe.profile(0, seconds=1)
    found = [(stage.name, stage.depth, round(stage.milliseconds, 6)) for stage in profile.stages[1:]]
    assert found == [
        ("map(spend)", 0, 2),
        ("views(...)", 0, 0),
        ("map(spend)", 1, 4),
        ("map(spend)", 1, 8),
        ("through(halve)", 0, 16),
        ("batch", 0, 0),
        ("map(spend)", 0, 8),
    ]
    assert profile.throughput == {0: pytest.approx(1000 / 38)}
    assert "38.000" in str(profile)


def test_a_profile_names_what_was_fused_and_what_broke_it():
    def look(sample):
        return sample.replace(image=sample.image[::-1])

    pipe = one(image=noise(40, 40, 3)).resize(scale=0.5).flip().map(look).crop(top=0, left=0, height=9, width=9)
    profile = pipe.resize(scale=2).resize(scale=2).normalize().batch(1, stride=48).profile((), seconds=0.01)
    found = [(s.name.partition("(")[0], s.is_fused, s.renders, s.breaks_fusion) for s in profile.stages[1:]]
    assert found == [
        ("resize", True, (), 0),
        ("flip", True, (), 0),
        ("map", False, ("resize", "flip"), 1),
        ("crop", True, (), 0),
        ("resize", True, (), 0),
        ("resize", True, ("crop", "resize"), 1),
        ("normalize", True, (), 0),
        ("batch", False, ("resize", "normalize"), 0),
    ]
    assert profile.padding == 1 - 36**2 / 48**2
    assert "BREAKS THE FUSION: renders resize + flip" in str(profile)


@pytest.mark.parametrize("looks", [False, True])
def test_a_filter_or_a_generator_that_reads_pixels_breaks_the_fusion(looks):
    def keeps(sample):
        return not looks or sample.image.any()

    pipe = one(image=noise(8, 8, 3)).repeat().flip().filter(keeps).pad(divisor=9).through(partial(filter, keeps))
    stages = pipe.profile((), seconds=0.001).stages
    assert [stage.name for stage in stages if stage.breaks_fusion] == looks * ["filter(keeps)", "through(filter)"]


def test_looking_changes_no_epoch_and_no_pixel(shapes):
    pipe = augmented(shapes.take(4).shuffle()).batch(2)
    expected = [digest(batch.images.tensors) for batch in pipe.at_epoch(0)]
    profile = pipe.profile([0, 2], executor="processes", seconds=0.01)
    assert list(profile.throughput) == [0, 2]
    pipe.show(2), pipe.show_steps(), pipe.replay("0001")
    assert [digest(batch.images.tensors) for batch in pipe] == expected
    with pytest.raises(ValueError, match="empty"):
        shapes.take(0).profile()


def test_the_loader_reports_how_long_the_loop_waited(spend):
    loader = numbered(10).map(spend(0.5)).batch(2).loader(0)
    for _ in range(2):
        for batch in loader:
            spend(3)(batch)
        assert (loader.waits.steps, loader.waits.first_seconds, loader.waits.seconds) == (5, 1, 4)
        assert (loader.waits.loop_seconds, loader.waits.share) == (12, 0.25)
    assert str(loader.waits) == "waited 4.00 s of 16.00 s (25%) in 5 steps, after 1.00 s for the first"


def test_the_bench_command(shapes_folder, tmp_path, capsys):
    quick = ["--seconds", "0.01", "--workers", "1", "--batch-size", "1"]
    assert main(["bench", str(shapes_folder), *quick, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["code"].endswith(".apply(ss.recipes.ade20k_train).batch(1)")
    assert [stage["name"] for stage in result["stages"] if stage["renders"]] == ["batch"]
    assert len(eval(result["code"])) == 23
    ss.pack(ss.sources.images(shapes_folder / "images").take(3), tmp_path / "shards")
    assert main(["bench", str(tmp_path / "shards"), *quick]) == 0
    assert "ss.recipes.simclr" in capsys.readouterr().out
    assert main(["bench", str(shapes_folder), "--seconds", "0"]) == 1
