"""Where partners come from: the same on any ranks and workers, after a resume, and past bad files."""

import gc
import shutil
from collections import Counter
from itertools import islice

import numpy as np
import pytest
import servers
import torch
from support import assert_same_however_loaded, digest, noise, numbered, save

import streamseg as ss
from streamseg._decoders import image as image_decoders
from streamseg._loading import fetching, memo
from streamseg._plan.partners import partner_positions, worker_for


def named(sample, partners, rng):
    """Notes the keys of all that went into it."""
    return sample.with_extras(
        made_of=[key for one in (sample, *partners) for key in one.extras.get("made_of", [one.key])]
    )


def made_of(pipe):
    return [sample.extras["made_of"] for sample in pipe]


def mixed(source):
    steps = source.shuffle().decode().resize(short=24).random_flip().mosaic(height=64, width=64, fill=114)
    return steps.random_affine(scale=(0.5, 1.5)).maybe(lambda pipe: pipe.mixup(32).cutmix(p=0.5))


def by_key(batches):
    return {
        key: digest(batch.images.tensors[row], batch.images.mask[row], batch.semantic[row])
        for batch in batches
        for row, key in enumerate(batch.keys)
        if not batch.is_filler[row]
    }


def test_each_key_has_the_same_bytes_however_it_is_loaded(shapes):
    pipe = mixed(shapes)
    expected = by_key(pipe.batch(1))
    assert len(set(expected.values())) == len(pipe) == len(shapes)
    assert_same_however_loaded(pipe, by_key, expected, batch_size=5)
    assert by_key(pipe.filter(lambda sample: True).batch(3)) == expected
    key = next(iter(expected))
    assert by_key(ss.sources.samples([pipe.batch(4).replay(key)]).batch(1)) == {key: expected[key]}
    assert not by_key(pipe.at_epoch(1).batch(1)).items() & expected.items()


def test_partners_go_through_the_steps_above_with_draws_of_their_own():
    def drawn(sample, rng):
        return sample.with_extras(draws=[*sample.extras.get("draws", ()), rng.random()])

    def gathered(sample, partners, rng):
        return sample.with_extras(draws=[draw for one in (sample, *partners) for draw in one.extras["draws"]])

    pipe = numbered(2).random_map(drawn).combine(gathered, partners=3)
    pipe = pipe.during(lambda inner: inner.random_map(drawn).combine(gathered)).random_map(drawn)
    draws = [draw for sample in pipe for draw in sample.extras["draws"]]
    assert len(set(draws)) == len(draws) == 2 * (2 * (4 + 1) + 1)


@pytest.mark.parametrize("count", [2, 64, 511, 512, 1301])
def test_partners_are_other_samples_and_each_is_used_about_as_often(count):
    rows = made_of(numbered(count).shuffle().combine(named, partners=3))
    assert sorted(row[0] for row in rows) == sorted(map(str, range(count)))
    assert all(row[0] not in row[1:] for row in rows)
    uses = Counter(key for row in rows for key in row[1:])
    assert len(uses) > 0.9 * count
    assert max(uses.values()) <= 12
    if count >= 512:
        assert all(len({key for row in rows[at : at + 16] for key in row}) == 64 for at in range(0, count - 16, 16))


def test_a_seeds_partners_never_change():
    assert made_of(numbered(9).seed(5).combine(named, partners=3))[4] == ["4", "8", "6", "2"]
    assert numbered(900).seed(5).combine(named, partners=3)[700].extras["made_of"] == ["700", "319", "572", "445"]


def test_partners_stay_on_their_side_of_a_split_or_a_filter_that_comes_later():
    for side in numbered(600).combine(named, partners=3).split((0.9, 0.1)):
        rows = made_of(side.shuffle())
        assert {key for row in rows for key in row} == {row[0] for row in rows}
    even = numbered(40).filter(lambda sample: int(sample.key) % 2 == 0).combine(named).repeat()
    assert all(int(key) % 2 == 0 for row in made_of(islice(even, 70)) for key in row)


@pytest.fixture
def photos(tmp_path):
    for number in range(8):
        save(tmp_path / f"photos/{number}.png", np.full((4, 4, 3), number, np.uint8))
    return tmp_path / "photos"


@pytest.mark.parametrize(("ranks", "has_map"), [(1, False), (8, False), (8, True)])
def test_a_rank_decodes_each_image_about_once(photos, monkeypatch, ranks, has_map):
    decode, calls = image_decoders.ImageDecoder.decode, []
    monkeypatch.setattr(image_decoders.ImageDecoder, "decode", lambda *given: calls.append(1) or decode(*given))
    monkeypatch.setattr(memo, "_kept", kept := memo.KeptSamples(1 << 30))
    source = ss.sources.samples([ss.Sample(path=photos / f"{number % 8}.png") for number in range(1536)])
    source = source.map(lambda sample: sample.with_extras(site="a")) if has_map else source
    pipe = source.shuffle().shard(0, ranks).decode().combine(named, partners=3).batch(16)
    assert sum(map(len, pipe)) == 1536 // ranks <= len(calls) < 1.1 * 1536 / ranks
    assert len(kept._recent._kept) <= 512 // ranks + 16


def test_the_memo_keeps_to_its_bytes_and_lets_go_of_a_pipe_that_is_gone(photos, monkeypatch):
    monkeypatch.setattr(memo, "_kept", kept := memo.KeptSamples(25_000))
    assert len(list(ss.sources.images(photos).decode().mixup(1))) == 8
    assert len(kept._recent._kept) == 6
    gc.collect()
    ss.sources.images(photos).take(2).decode().mixup(1)[0]
    assert len(kept._recent._kept) == 2


def test_a_map_before_decode_that_gives_something_else_each_time_is_never_stale(photos):
    def labels(sample, partners, rng):
        return [one.label for one in (sample, *partners)]

    counter = iter(range(999))
    pipe = ss.sources.images(photos).map(lambda sample: sample.replace(label=next(counter))).decode()
    assert sorted(label for row in pipe.combine(labels, partners=3) for label in row) == list(range(32))


@pytest.mark.parametrize(("size", "workers"), [(16, 3), (8, 6), (32, 4)])
def test_a_step_goes_to_the_worker_that_had_its_partners(size, workers):
    dealt = np.array([worker_for((at // size + 1) * size, size, workers) for at in range(1024)])
    assert (dealt[partner_positions(np.arange(1024), 7, 1024, 0)] == dealt[:, None]).all()
    assert set(dealt) == set(range(workers))
    assert worker_for(48, 48, 2) is worker_for(64, 64, 3) is None


def test_three_worker_processes_decode_each_image_once(photos, tmp_path, monkeypatch):
    def counted(*given):
        with open(tmp_path / "decodes", "a") as file:
            file.write(".")
        return decode(*given)

    decode = image_decoders.ImageDecoder.decode
    monkeypatch.setattr(image_decoders.ImageDecoder, "decode", counted)
    source = ss.sources.samples([ss.Sample(path=photos / f"{number % 8}.png") for number in range(768)])
    pipe = source.shuffle().shard(0, 4).decode().combine(named, partners=3).batch(4)
    with pipe.loader(3, executor="processes", start_method="fork") as loader:
        assert sum(map(len, loader)) == 192 <= (tmp_path / "decodes").stat().st_size < 220


def test_a_rewritten_partner_is_read_again(photos):
    pipe = ss.sources.images(photos).take(2).decode().mixup(1000)
    assert pipe[0].image.max() <= 1
    save(photos / "1.png", np.full((4, 4, 3), 200, np.uint8))
    assert 90 < pipe[0].image.max() < 110


@pytest.mark.filterwarnings("ignore::streamseg.DataWarning")
@pytest.mark.parametrize("executor", ["threads", "processes"])
def test_a_damaged_partner_is_named_or_replaced_and_costs_no_other_sample(photos, executor):
    (photos / "3.png").write_bytes(b"\x89PNG broken")
    pipe = ss.sources.images(photos).decode().combine(named, partners=3).combine(named)
    with pytest.raises(ss.DataError, match=r"3\.png"):
        list(islice(pipe, 3))
    tolerant, sound = pipe.replace_errors(1), [f"{number}.png" for number in (0, 1, 2, 4, 5, 6, 7)]
    stream = ss.sources.stream(list(ss.sources.images(photos))).decode().combine(named, partners=3).replace_errors(1)
    for each in (tolerant, tolerant.filter(lambda sample: True), stream):
        with each.loader(1, executor=executor, **{"start_method": "fork"} if executor == "processes" else {}) as loader:
            samples = list(loader)
            assert [error.path[-5:] for error in loader.errors] == ["3.png"]
        assert [sample.key for sample in samples if not sample.is_filler] == sound
        assert {key for row in made_of(samples) for key in row} == set(sound)
    whole = made_of(tolerant)
    assert [made_of(tolerant.shard(rank, 2)) for rank in range(2)] == [whole[0::2], whole[1::2]]


def test_remote_partners_are_fetched_ahead(photos, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.make_archive(tmp_path / "web/photos", "zip", photos)
    with servers.WebServer(tmp_path / "web") as server:
        remote = ss.sources.images(f"{server.url}/photos.zip").decode().mosaic(height=8, width=8)
        monkeypatch.setattr("streamseg._storage.reads.read_bytes", None)  # a worker reads nothing itself
        found = [remote[at].image for at in range(8)]
    monkeypatch.undo()
    assert np.array_equal(found, [one.image for one in ss.sources.images(photos).decode().mosaic(height=8, width=8)])


def test_only_the_remote_partners_that_are_used_are_fetched(photos, tmp_path, monkeypatch):
    pytest.importorskip("aiohttp")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shutil.make_archive(tmp_path / "web/photos", "zip", photos)
    fetch, calls = fetching._fetch, []
    monkeypatch.setattr(fetching, "_fetch", lambda *given: calls.append(1) or fetch(*given))
    with servers.WebServer(tmp_path / "web") as server:
        pipe = ss.sources.images(f"{server.url}/photos.zip").decode().combine(named, partners=2, p=0.5)
        pipe = pipe.during(lambda early: early.one_of(lambda a: a.combine(named), lambda b: b), last=0)
        monkeypatch.setattr("streamseg._storage.reads.read_bytes", None)
        for epoch in (0, 1):
            calls.clear()
            assert 8 < sum(len(one.extras.get("made_of", [0])) for one in pipe.at_epoch(epoch)) == len(calls)


def test_a_stream_takes_its_recent_items_and_refuses_to_resume():
    pipe = ss.sources.stream([ss.Sample() for _ in range(300)]).maybe(lambda p: p.combine(named, partners=2), 1)
    rows = np.array(made_of(pipe), int)
    assert rows[:, 0].tolist() == list(range(300))
    assert set((rows[1:, :1] - rows[1:, 1:]).ravel()) == set(range(1, 65))
    assert made_of(pipe.at_epoch(0).loader(2)) == rows.astype(str).tolist()
    with pytest.raises(TypeError, match="cannot resume"):
        pipe.loader(0).state_dict()


def test_what_cannot_work_is_refused(tmp_path):
    pipe = ss.sources.samples([ss.Sample(image=noise(4, 4, 3))] * 2)
    with pytest.raises(ValueError, match="after concat"):
        ss.concat([pipe.cutmix(), pipe])
    with pytest.raises(ValueError, match="one draw of mosaic"):
        pipe.mosaic(height=8, width=8).cache(tmp_path)
    with pytest.raises(ValueError, match="at most 256"):
        pipe.combine(named, partners=20).combine(named, partners=20)
    with pytest.raises(TypeError, match=r"\(sample, partners, rng\)"):
        pipe.combine(lambda sample, partners: sample)
    with pytest.raises(ValueError, match="before views"):
        pipe.views(lambda view: view).cutmix()[0]


def marked(pipe):
    return pipe.during(lambda inner: inner.map(lambda sample: sample.replace(label=1)), first=1, last=2)


def test_during_follows_the_loaders_epochs():
    for pipe in (marked(numbered(2).repeat(2)), marked(ss.sources.stream([ss.Sample()] * 2)).filter(bool).repeat(2)):
        loader = pipe.loader(0)
        assert [{sample.label for sample in loader} for _ in range(4)] == [{None}, {1}, {1}, {None}]
    with pytest.raises(ValueError, match="at_epoch"):
        list(torch.utils.data.DataLoader(marked(numbered(2)), batch_size=None))
    assert next(iter(torch.utils.data.DataLoader(marked(numbered(2)).at_epoch(2), batch_size=None))).label == 1


ENDLESS = {
    "plan": lambda: marked(numbered(3).shuffle()).repeat(),
    "after a filter": lambda: marked(numbered(3).map(lambda s: s).through(iter).repeat()),
    "before a filter": lambda: marked(numbered(3)).through(iter).repeat(),
    "stream": lambda: marked(ss.sources.stream([ss.Sample()] * 3).repeat()),
    "after through": lambda: marked(numbered(3).repeat().through(iter)),
}


@pytest.mark.parametrize("name", ENDLESS)
def test_during_follows_an_endless_pipes_rounds(name):
    assert [sample.label for sample in islice(ENDLESS[name](), 12)] == [None] * 3 + [1] * 6 + [None] * 3
