"""Joined pipes agree on their labels, and a split of them leaks no image."""

import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import coco_files, noise, numbered, one, save

import streamseg as ss

JOINS = {"concat": ss.concat, "mix": lambda pipes, **options: ss.mix(pipes, [1] * len(pipes), num_samples=4, **options)}
joins = pytest.mark.parametrize("join", JOINS.values(), ids=JOINS)


@pytest.fixture
def source(tmp_path):
    """Makes sources of one image, whose label has the ids 0 and 1."""
    save(tmp_path / "images/a.png", noise(2, 2, 3))
    save(tmp_path / "labels/a.png", np.eye(2, dtype=np.uint8))
    return lambda **options: ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", **options).decode()


def swapped(sample):
    return sample.replace(semantic=1 - sample.semantic)


@joins
@pytest.mark.parametrize("step", [lambda pipe: pipe, lambda pipe: pipe.map(lambda sample: sample)])
@pytest.mark.parametrize(
    ("other", "words"),
    [
        ({"class_names": ["sea", "sky"]}, "id 0 is 'sky' against 'sea'.*class_names="),
        ({"class_names": ["sky", "ship", "sea"]}, "id 1 is 'sea' against 'ship'"),
        ({"num_classes": 3}, "2 against 3, with no names.*class_names="),
        ({"class_names": ["sky", "sea"], "ignore_index": 7}, "255 in pipe '0' and 7 in pipe '1'.*ignore_index"),
    ],
)
def test_sets_that_disagree_are_refused(source, join, step, other, words):
    with pytest.raises(ValueError, match=words):
        join([source(class_names=["sky", "sea"]), step(source(**other))])


@joins
def test_further_classes_at_the_end_join_and_are_checked_by_a_later_join(source, join):
    joined = join([source(class_names=["Sky", "sea"]), source(class_names=["sky", "sea", "ship"])])
    assert (joined.num_classes, joined.class_names) == (3, ("Sky", "sea", "ship"))
    with pytest.raises(ValueError, match="id 2 is 'ship' against 'buoy'"):
        join([joined, source(class_names=["sky", "sea", "buoy"])])


def test_two_sets_that_each_fit_a_third_must_fit_each_other(source):
    with pytest.raises(ValueError, match="pipes '1' and '2'"):
        ss.concat([source(class_names=list(names)) for names in ("ab", "abc", "abd")])


def test_colours_in_another_order_are_refused(tmp_path):
    save(tmp_path / "images/a.png", noise(2, 2, 3))
    save(tmp_path / "labels/a.png", np.zeros((2, 2, 3), np.uint8))
    palettes = [(0, 0, 0), (9, 0, 0)], [(9, 0, 0), (0, 0, 0)]
    with pytest.raises(ValueError, match="another order"):
        ss.concat([ss.sources.segmentation(tmp_path / "images", tmp_path / "labels", palette=p) for p in palettes])


def test_sets_of_objects_may_leave_ids_unused_but_not_move_a_name(tmp_path):
    few, many = (coco_files(tmp_path / str(ids[1]), {}, categories=ids) for ids in ((1, 2), (1, 300)))
    joined = ss.concat([few, many])
    assert (joined.class_names[2], joined.class_names[300], joined.ignore_index) == ("class 2", "class 300", 65535)
    with pytest.raises(ValueError, match="'class 2' is id 2 against 0"):
        ss.concat([few, coco_files(tmp_path / "c", {}, categories=(2,), contiguous_ids=True)])


@joins
def test_class_names_vouches_only_for_pipes_with_maps(source, join):
    first, second = source(class_names=["sky", "sea"]), source(class_names=["sea", "sky"])
    for mapped in (second.map(swapped), second.map(swapped).tiles(height=2, width=2)):
        joined = join([first, mapped], class_names=["sky", "sea"])
        assert joined.class_names == ("sky", "sea")
        assert {(s.key[0], int(s.semantic[0, 0])) for s in joined} == {("0", 1), ("1", 0)}
    with pytest.raises(ValueError, match="does not fit pipe '1'"):
        join([first, second], class_names=["sky", "sea"])
    assert join([source(num_classes=2), source(num_classes=3)], class_names=list("abc")).num_classes == 3
    with pytest.raises(ValueError, match="it has 3 classes"):
        join([source(num_classes=2), source(num_classes=3)], class_names=list("ab"))
    with pytest.raises(ValueError, match=r"ignore 255, which class_names makes a class.*ignore_index=65535"):
        join([first, second.map(swapped)], class_names=["sky", "sea", *map(str, range(300))])


@joins
@pytest.mark.parametrize("names", [{"sky", "sea"}, {"sea": 1, "sky": 0}, "ab"])
def test_common_class_names_must_be_in_class_order(source, join, names):
    with pytest.raises(TypeError, match="class_names must be a list of names"):
        join([source(num_classes=2), source(num_classes=2)], class_names=names)


def test_only_pipes_with_labels_have_a_say_in_the_ignore_value(source):
    assert ss.concat([one(image=noise(2, 2)), source(num_classes=2, ignore_index=-1)]).ignore_index == -1
    clouds = [one(points=noise(2, 3), point_labels=noise(2), ignore_index=value) for value in (0, 255)]
    with pytest.raises(ValueError, match="ignore different values"):
        ss.concat(clouds)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """Image n is all of level n. `link` leads to `own`, and `other` has other files of the same names."""
    root = tmp_path_factory.mktemp("copies")
    for number in range(30):
        save(root / f"own/all/{number}.png", np.full((4, 6, 3), number, np.uint8))
    (root / "link").symlink_to(root / "own")
    shutil.copytree(root / "own", root / "other")
    return root


COPIES = {
    "flipped": lambda root, pipe: pipe.flip(),
    "some": lambda root, pipe: pipe.split((0.5, 0.5), seed=9)[0],
    "tiles": lambda root, pipe: pipe.tiles(height=4, width=3),
    "nested": lambda root, pipe: ss.concat({"x": pipe.resize(scale=2), "y": ss.concat([pipe])}),
    "nested tiles": lambda root, pipe: ss.concat([pipe, pipe]).tiles(height=2, width=6),
    "listed again": lambda root, pipe: ss.sources.images(root / "own").decode(),
    "other keys": lambda root, pipe: ss.sources.images(root / "own/all").decode(),
    "linked": lambda root, pipe: ss.sources.images(root / "link").decode(),
}


def levels(pipe):
    return {int(sample.image[0, 0, 0]) for sample in pipe}


@settings(max_examples=25)
@given(st.lists(st.sampled_from(sorted(COPIES)), min_size=2, max_size=3), st.integers(0, 99))
def test_an_image_and_its_copies_lie_on_one_side(folder, names, seed):
    pipe = ss.sources.images(folder / "own").decode()
    joined = ss.concat([COPIES[name](folder, pipe) for name in names])
    train, test = joined.split((0.5, 0.5), seed=seed)
    assert not levels(train) & levels(test)
    assert len(train) + len(test) == len(joined)


@pytest.mark.parametrize("has_paths", [False, True])
def test_copies_of_samples_in_memory_lie_on_one_side(has_paths):
    paths = [f"volume{number // 2}.npy" if has_paths else None for number in range(40)]
    pipe = ss.sources.samples(
        [ss.Sample(path=path, image=np.full((2, 2, 1), n, np.uint8)) for n, path in enumerate(paths)]
    )
    train, test = ss.concat([pipe, pipe.flip()]).split((0.5, 0.5))
    assert not levels(train) & levels(test)


def test_samples_without_a_copy_go_by_their_joined_key(folder):
    own, other = (ss.sources.images(folder / name) for name in ("own", "other"))
    for pipes in ([own, other], own.split((0.5, 0.5), seed=3), [numbered(20), numbered(20)]):
        joined = ss.concat(pipes)
        by_key = ss.sources.samples([ss.Sample(sample.key) for sample in joined])
        assert [s.key for s in joined.split((0.5, 0.5))[0]] == [s.key for s in by_key.split((0.5, 0.5))[0]]


def test_a_mix_cannot_be_split():
    with pytest.raises(ValueError, match="put it before weighted, mix"):
        ss.mix([numbered(4)] * 2, [1, 1], num_samples=8).split((0.5, 0.5))


NAME = "a\x1b]0;title\x07\nb"


@pytest.mark.parametrize(
    "make",
    [
        lambda: ss.concat({NAME: numbered(1).shard()}),
        lambda: ss.concat({NAME: numbered(1).repeat()}),
        lambda: ss.concat({NAME: []}),
        lambda: ss.concat({NAME: one(semantic=noise(1, 1), ignore_index=3), "b": one(semantic=noise(1, 1))}),
        lambda: ss.mix({NAME: numbered(1), "b": numbered(1)}, [1, 99], num_samples=2),
        lambda: ss.mix({NAME: numbered(1)}, {"b": 1}, num_samples=2),
        lambda: one(extras={NAME: 1}).split((0.5, 0.5), group="site"),
    ],
)
def test_errors_escape_names(make):
    with pytest.raises((TypeError, ValueError), match=r"a\\x1b\]0;title\\x07\\nb"):
        make()


@joins
def test_a_pipe_is_printed_with_its_names_escaped_and_its_keys_keep_them(join):
    joined = ss.concat([join({NAME: numbered(1)})])
    assert repr(NAME)[1:-1] in repr(joined)
    assert joined[0].key == f"0/{NAME}/0"
