import pytest
from support import digest, ids, noise, numbered, real_keys, save

import streamseg as ss

pytestmark = pytest.mark.filterwarnings("ignore::streamseg.DataWarning")


@pytest.fixture
def damaged(tmp_path):
    paths = [save(tmp_path / f"{number}.jpg", noise(32, 32, 3, seed=number)) for number in range(8)]
    paths[2].write_bytes(b"")
    paths[5].write_bytes(paths[5].read_bytes()[:900])
    return ss.sources.images(tmp_path).decode()


def failing(*bad):
    def check(sample):
        if int(sample.key) in bad:
            raise ss.DataError(sample.key, "it is bad", kind="odd", fix="mend it")
        return sample

    return check


def test_without_it_the_rank_that_meets_the_file_names_it(damaged):
    for rank, name in enumerate(("2.jpg", "5.jpg")):
        with pytest.raises(ss.DataError, match=name):
            list(damaged.shard(rank, 2).loader(2))


def test_stand_ins_are_flagged_listed_and_the_same_for_any_workers_and_ranks(damaged):
    def slots(batches):
        return [(b.keys[i], bool(b.is_filler[i]), digest(b.images.tensors[i])) for b in batches for i in range(len(b))]

    pipe = damaged.shuffle().random_crop(height=8, width=8).replace_errors(limit=2)
    with pytest.warns(ss.DataWarning, match="left out"):
        expected = slots(pipe.batch(4))
    assert sorted(key for key, is_filler, _ in expected if not is_filler) == [f"{n}.jpg" for n in (0, 1, 3, 4, 6, 7)]
    assert len(expected) == 8
    for executor in ("threads", "processes"):
        with pipe.batch(3).loader(2, executor=executor) as loader:
            assert slots(loader) == expected
            list(loader)
            assert sorted(error.path[-5:] for error in loader.errors) == ["2.jpg", "5.jpg"]
    steps = zip(*(pipe.shard(rank, 2).batch(2) for rank in range(2)), strict=True)
    assert slots(batch for step in steps for batch in step) == expected


def test_passing_the_limit_raises(damaged):
    with pytest.raises(ss.DataError, match=r"2 bad samples, past replace_errors\(limit=1\).*2\.jpg.*5\.jpg"):
        list(damaged.replace_errors(limit=1))


@pytest.mark.parametrize("order", [lambda p: p.repeat(9), lambda p: p.repeat().take(90)])
def test_a_stand_in_never_comes_from_outside_a_filter(order):
    pipe = order(numbered(50).filter(lambda s: int(s.key) < 10)).map(failing(1, 2, 3)).replace_errors(limit=3)
    assert set(ids(pipe)) == {0, 4, 5, 6, 7, 8, 9}


def test_a_set_of_only_bad_samples_raises():
    with pytest.raises(ss.DataError, match="it is bad"):
        list(numbered(2).repeat().map(failing(0, 1)).replace_errors(limit=9))


def test_other_errors_are_not_hidden():
    with pytest.raises(ZeroDivisionError):
        list(numbered(2).map(lambda sample: 1 / 0).replace_errors(limit=9))


def test_a_stream_leaves_bad_samples_out(damaged):
    loader = damaged.filter(lambda sample: True).replace_errors(limit=2).batch(4).loader(2)
    assert (len(real_keys(loader)), len(loader.errors)) == (6, 2)


def test_a_stream_covers_its_filter_and_does_not_spin_on_bad_samples():
    assert ids(numbered(4).decode().filter(failing(1)).replace_errors(limit=1)) == [0, 2, 3]
    with pytest.raises(ss.DataError, match="it is bad"):
        next(iter(numbered(2).decode().map(failing(0, 1)).filter(bool).repeat().replace_errors(limit=9)))


@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_listed_error_keeps_its_kind_and_its_fix(executor):
    with (
        numbered(3).decode().map(failing(1)).filter(bool).replace_errors(limit=1).loader(1, executor=executor) as loader
    ):
        assert ids(loader) == [0, 2]
    assert [(error.problem, error.kind, error.fix) for error in loader.errors] == [
        ("it is bad; mend it", "odd", "mend it")
    ]
