"""Splitting, weighting and joining pipes, and crops that hold a class."""

import hashlib
import itertools
from collections import Counter

import numpy as np
import pytest
from chains import build, geometric, step
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import coco_files, contents, ids, noise, numbered, one, real_keys, rectangle

import streamseg as ss


def keys(pipe):
    return [sample.key for sample in pipe]


def with_extras(name, values):
    return ss.sources.samples([ss.Sample(extras={name: value}) for value in values])


def test_a_split_is_the_same_in_every_release():
    def fraction(key, seed):
        digest = hashlib.blake2b(f"split/{seed}/{key.encode().hex()}".encode(), digest_size=8).digest()
        return (int.from_bytes(digest, "little") >> 1) / 2**63

    for seed in (0, 3):
        assert keys(numbered(50).split((0.3, 0.7), seed=seed)[0]) == [
            str(key) for key in range(50) if fraction(str(key), seed) < 0.3
        ]


def test_a_split_has_its_shares_and_new_files_move_no_old_one():
    parts, more = (numbered(count).split((0.7, 0.2, 0.1)) for count in (2000, 3000))
    assert sorted(key for part in parts for key in ids(part)) == list(range(2000))
    assert stats.chisquare(list(map(len, parts)), [1400, 400, 200]).pvalue > 0.001
    assert [ids(part) for part in parts] == [[key for key in ids(part) if key < 2000] for part in more]
    assert sorted(ids(numbered(2000).seed(5).shuffle().split((0.7, 0.2, 0.1))[2])) == ids(parts[2])


def test_a_group_lies_on_one_side_however_its_name_is_typed():
    patients = [kind(number) for number in range(60) for kind in (int, float, str, np.int32)]
    train, test = with_extras("patient", patients).decode().split((0.5, 0.5), group="patient")
    assert not {key // 4 for key in ids(train)} & {key // 4 for key in ids(test)}
    by_map = numbered(240).map(lambda s: s.replace(label=int(s.key) // 4)).split((0.5, 0.5), group=lambda s: s.label)
    assert ids(by_map[0]) == ids(train)


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: numbered(9).split((0.8, 0.1)), "add up to 1"),
        (lambda: numbered(9).shuffle().take(5).split((0.5, 0.5)), "same samples in every epoch"),
        (lambda: numbered(9).batch(2).split((0.5, 0.5)), "before batch"),
        (lambda: with_extras("id", [1, np.nan]).split((0.5, 0.5), group="id"), "1: its group is nan"),
        (lambda: with_extras("id", [1]).split((0.5, 0.5), group="ID"), "'ID' names no extra.*id"),
        (lambda: numbered(2).split((0.5, 0.5), group=lambda sample: object()), "text, a number"),
        (lambda: numbered(3).weighted([1, 2]), "each of the 3 samples"),
        (lambda: numbered(3).weighted([1, -2, 1]), "the weight of '1'"),
        (lambda: numbered(2).weighted([0, 0]), "above 0"),
        (lambda: numbered(2).weighted({"0": 1}), "no entry for the source's key '1'"),
        (lambda: numbered(2).shuffle().weighted([1, 2]), "would not match shuffled"),
        (lambda: ss.concat([numbered(2), numbered(2).shard()]), "pipe 1 is sharded"),
        (lambda: ss.concat([numbered(2).batch(1)]), "before batch"),
        (lambda: ss.concat([numbered(2).repeat()]), "endless"),
        (lambda: ss.concat([ss.sources.stream([1])]), "stream"),
        (lambda: ss.concat([numbered(2), numbered(2).seed(1)]), "differ in seed"),
        (lambda: ss.concat({"a/b": numbered(2)}), "without a slash"),
        (lambda: ss.mix([numbered(2).shard()], [1], num_samples=4), "sharded"),
        (lambda: ss.mix([numbered(2).batch(1)], [1], num_samples=4), "before batch"),
        (lambda: ss.mix([numbered(2)] * 2, [1, 0.01], num_samples=4), "pipe 1 would never be drawn"),
        (lambda: one(image=noise(2, 2)).random_crop(height=1, width=1, p=0.5), "containing"),
        (lambda: one(image=noise(2, 2)).random_crop(height=1, width=1, containing=1)[0], "needs a label map"),
        (lambda: one(semantic=noise(2, 2)).random_crop(height=1, width=1, containing=255)[0], "label_map"),
    ],
)
def test_slips_are_refused_with_the_fix(make, words):
    with pytest.raises((ValueError, TypeError), match=words):
        make()


def test_an_empty_side_warns():
    with pytest.warns(ss.DataWarning, match="is empty"):
        numbered(1).split((0.5, 0.5))


@given(st.lists(st.just(0) | st.floats(0.01, 100), min_size=1, max_size=12).filter(any), st.integers(1, 200))
def test_weighted_counts_are_within_two_of_the_expected(weights, count):
    drawn = np.bincount(ids(numbered(len(weights)).weighted(weights, num_samples=count)), minlength=len(weights))
    assert np.abs(drawn - count * np.divide(weights, sum(weights))).max() < 2
    assert not drawn[np.equal(weights, 0)].any()


def test_rare_samples_come_at_their_rate_over_epochs_and_each_draw_is_its_own():
    weights = np.array([1, 2, 5, 0.2, 40])
    pipe = numbered(5).weighted(weights, num_samples=3).repeat(1500)
    assert stats.chisquare(np.bincount(ids(pipe)), 4500 * weights / weights.sum()).pvalue > 0.001
    assert len(set(pipe.take(500).random_map(lambda sample, rng: rng.random()))) == 500


def test_balanced_weights_even_out_labels_objects_and_label_maps(tmp_path):
    source = ss.sources.samples([ss.Sample(label=label) for label in [0] * 90 + [1] * 9 + [2]]).shuffle().shard(0, 1)
    drawn = Counter(sample.label for sample in source.weighted(ss.balanced_weights(source), num_samples=300))
    assert drawn == pytest.approx({0: 100, 1: 100, 2: 100}, abs=1)
    assert ss.balanced_weights(source, power=0.5)["90"] == pytest.approx(1 / 3)
    maps = ss.sources.samples([ss.Sample(semantic=np.array([row])) for row in ([0, 0], [0, 1], [0, 255], [255, 255])])
    assert ss.balanced_weights(maps) == pytest.approx({"0": 1 / 3, "1": 4 / 3, "2": 1 / 3, "3": 1})
    assert ss.balanced_weights(coco_files(tmp_path, {}, {"category_id": 2}, categories=(1, 2))) == {"a.png": 2}
    assert ss.balanced_weights(with_extras("site", "aab"), "site") == {"0": 0.5, "1": 0.5, "2": 1}


def test_concat_keeps_keys_apart_and_each_pipes_own_order_and_steps():
    marked = numbered(4).filter(lambda s: s.key != "1").map(lambda s: s.replace(label=10 + int(s.key)))
    plain = numbered(2).map(lambda s: s.replace(label=0))
    joined = ss.concat({"a": marked, "b": ss.concat([plain, plain.repeat(2)])})
    assert keys(joined) == ["a/0", "a/2", "a/3", "b/0/0", "b/0/1", *["b/1/0", "b/1/1"] * 2]
    assert [(s.label, s.index) for s in joined.take(5)] == [(10, 0), (12, 2), (13, 3), (0, 4), (0, 5)]
    assert len(joined.filter(lambda sample: sample.label > 10)) == 2
    assert len(set(joined.random_map(lambda sample, rng: rng.random()))) == 9


def test_a_part_gives_the_pixels_that_it_gives_alone(shapes):
    parts = [shapes.take(3).decode().resize(short=20), shapes.take(2).decode().flip()]
    alone = [digest for part in parts for _, digest in contents(part.batch(1))]
    with ss.concat(parts).batch(1).loader(1) as loader:
        assert [digest for _, digest in contents(loader)] == alone
    assert ss.concat(parts).class_names == shapes.class_names


def test_mix_has_exact_shares_and_reaches_all_of_a_large_pipe():
    pipe = ss.mix({"few": numbered(4), "many": numbered(40).repeat()}, {"many": 2, "few": 1}, num_samples=30)
    epochs = [keys(pipe) for _ in range(25)]
    for epoch in epochs:
        counts = Counter(epoch)
        assert sorted(counts[f"few/{key}"] for key in range(4)) == [2, 2, 3, 3]
        assert (len(epoch), len(counts)) == (30, 24)
    assert len({key for epoch in epochs for key in epoch}) == 44
    assert {epoch[0][0] for epoch in epochs} == {"f", "m"}
    assert len(set(pipe.random_map(lambda sample, rng: rng.random()))) == 30


def small_images(count):
    return ss.sources.samples([ss.Sample(image=noise(4 + number, 7, 1)) for number in range(count)])


PLANS = {
    "split": lambda: numbered(40).shuffle().split((0.6, 0.4))[0],
    "weighted": lambda: numbered(9).weighted(range(9), num_samples=23),
    "concat": lambda: ss.concat([numbered(9).shuffle(), numbered(5).repeat(3)]),
    "mix": lambda: ss.mix([numbered(30), numbered(3).weighted([1, 2, 3])], [1, 1], num_samples=25),
    "tiles": lambda: small_images(5).shuffle().tiles(height=4, width=4, stride=3),
}


@pytest.mark.parametrize("name", PLANS)
def test_each_has_a_length_shards_and_resumes(name):
    expected = keys(PLANS[name]())
    assert len(PLANS[name]()) == len(expected)
    ranks = [PLANS[name]().shard(rank, 3).batch(2) for rank in range(3)]
    assert [key for step in zip(*ranks, strict=True) for key in real_keys(step)] == expected
    first, resumed = PLANS[name]().batch(5).loader(0), PLANS[name]().batch(3).loader(2)
    seen = real_keys(itertools.islice(first, 2))
    resumed.load_state_dict(first.state_dict())
    assert seen + real_keys(resumed) == expected
    assert keys(PLANS[name]().at_epoch(1)) != expected


warps = step("rotate", degrees=st.floats(-180, 180), expand=st.booleans())


@settings(max_examples=200)
@given(st.lists(geometric | warps | step("resize", scale=st.floats(0.3, 2)), max_size=3), st.integers(0, 999))
def test_a_crop_holds_its_class_whenever_the_sample_still_does(chain, seed):
    label = np.zeros((270, 530), np.uint8)
    label.flat[np.random.default_rng(seed).choice(label.size, 1 + seed % 40)] = 2
    source = build(one(semantic=label).seed(seed), chain)
    crop = source.random_crop(height=3, width=5, containing=[1, 2])[0].semantic
    assert (crop == 2).any() == (source[0].semantic == 2).any()


@settings(max_examples=60)
@given(st.lists(geometric | warps | step("resize", scale=st.floats(0.1, 3)), max_size=2), st.integers(0, 999))
def test_a_crop_for_a_class_is_the_same_after_the_label_was_rendered(chain, seed):
    label = np.zeros((300, 600), np.uint8)
    for value, (y, x) in enumerate(np.random.default_rng(seed).integers((300, 600), size=(9, 2))):
        label[y : y + 1 + seed % 30, x : x + 5] = value % 3
    source = build(one(semantic=label).seed(seed).repeat(3), chain)
    pipes = source, source.map(lambda sample: sample.replace(semantic=sample.semantic))
    fused, rendered = ([s.meta.matrix for s in p.random_crop(height=3, width=5, containing=[1, 2])] for p in pipes)
    assert fused == rendered


def test_every_window_around_every_pixel_is_as_likely_and_p_is_the_share():
    label = np.zeros((300, 300), np.uint8)
    label[100, 100] = label[256, 255] = label[256, 270] = 1
    source = one(semantic=label).repeat(1200)
    corners = Counter(sample.meta.matrix for sample in source.random_crop(height=2, width=3, containing=1))
    assert len(corners) == 18
    assert stats.chisquare(list(corners.values())).pvalue > 0.001
    shares = [sample.semantic.any() for sample in source.random_crop(height=2, width=3, containing=1, p=0.3)]
    assert np.mean(shares) == pytest.approx(0.3, abs=0.04)


def test_a_crop_can_hold_an_object(tmp_path):
    source = coco_files(tmp_path, rectangle(70, 20, 9, 6) | {"category_id": 2}, categories=(1, 2)).decode()
    for sample in source.repeat(20).random_crop(height=10, width=10, containing=2):
        assert (sample.instances.boxes[:, 2:] - sample.instances.boxes[:, :2]).tolist() == [[9, 6]]
    with pytest.raises(ValueError, match="containing=3 is none of the classes 0 to 2"):
        source.random_crop(height=10, width=10, containing=3)


@pytest.mark.parametrize(
    "place",
    [
        lambda pipe, crop: crop(pipe.filter(lambda sample: True)),
        lambda pipe, crop: pipe.views(crop),
        lambda pipe, crop: pipe.one_of(lambda branch: crop(branch.flip())),
    ],
)
def test_containing_may_name_a_class_that_only_a_map_makes(shapes, place):
    def crop(pipe):
        return pipe.random_crop(height=8, width=8, containing=7)

    with pytest.raises(ValueError, match="none of the classes"):
        place(shapes.decode(), crop)
    sample = next(iter(place(shapes.decode().map(lambda s: s.replace(semantic=7 * (s.semantic > 0))), crop)))
    assert 7 in (sample.views or [sample])[0].semantic
