"""Every kind of field, a user's too, through every ability."""

import copy
import pickle
import tarfile

import numpy as np
import pytest
import torch
from chains import build, geometric, step
from hypothesis import given, settings
from hypothesis import strategies as st
from kinds import HEIGHT, WIDTH, Bare, Marks, contents_of, every_kind
from support import noise, one

import streamseg as ss
from streamseg._fields.calibration import Calibration
from streamseg._fields.field import KINDS, stored

POINT_STEPS = st.one_of(
    step("random_rotate_points"),
    step("random_flip_points"),
    step("random_scale_points", factor=st.just((0.5, 2))),
    step("shuffle_points"),
    step("subsample_points", n=st.integers(1, 60)),
    step("filter_range", point_cloud_range=st.just((-3, -9, -9, 9, 9, 9))),
)
TURNS = step("rotate", degrees=st.sampled_from([90, 25]))


def source(count=2):
    return ss.sources.samples([every_kind(f"k{seed}", seed) for seed in range(count)])


def moved(pipe):
    pipe = pipe.resize(scale=1.5).rotate(20).crop(top=9, left=20, height=50, width=70).flip()
    return pipe.rotate_points(1).filter_range((-3, -9, -9, 9, 9, 9)).normalize()


def with_patch_mask(sample):
    return sample.replace(patch_mask=np.eye(4, dtype=bool))


def test_the_sample_has_every_built_in_kind():
    used = {type(field) for _, field in with_patch_mask(every_kind()).each_field()}
    used.add(Calibration)  # it cannot join a partner's pixels, so it is tested with nuScenes
    assert used >= {kind for kind in ss.Field.__subclasses__() if kind.__module__.startswith("streamseg.")}
    assert all(KINDS.named(kind.stored_as) is kind for kind in used)


@settings(max_examples=150)
@given(st.lists(geometric.filter(lambda one: one[0] != "pad") | TURNS | POINT_STEPS, max_size=5), st.integers(0, 99))
def test_all_kinds_follow_any_chain_together(chain, seed):
    sample = build(source(1).seed(seed), chain)[0]
    extras, matrix, original = sample.extras, np.array(sample.meta.matrix), every_kind()
    is_real = sample.semantic != 255
    assert np.array_equal(extras["depth"].array, np.where(is_real, sample.semantic, np.float32(-1)))
    assert np.allclose(extras["flow"].array[is_real], matrix[:, :2] @ (3, 1), atol=1e-4)
    assert np.array_equal(extras["clip"].array, [sample.image] * 2)
    assert extras["marks"].names == [["one", "two"][label - 1] for label in sample.instances.labels]
    centres = original.extras["marks"].xy[sample.instances.labels - 1]
    assert np.allclose(extras["marks"].xy, centres @ matrix[:, :2].T + matrix[:, 2])
    assert sample.meta.dropped.get("cut_off", 0) == 2 - len(sample.instances)
    for line in extras["lanes"].lines:
        xs, ys = ((line - matrix[:, 2]) @ np.linalg.inv(matrix[:, :2]).T).T
        assert np.allclose(ys, np.interp(xs, (2, 20, 58), (30, 20, 10)), atol=0.01)
    assert sample.meta.dropped.get("lines_cut_off", 0) == (not len(extras["lanes"]))
    assert np.array_equal(extras["strength"].array, sample.points[:, 3])
    assert np.array_equal(sample.point_labels, sample.points[:, 3] > 0)
    outward = sample.points[:, :3] / np.linalg.norm(sample.points[:, :3], axis=1)[:, None]
    assert np.allclose(extras["outward"].array, outward, atol=1e-4)


def test_frames_share_the_draws_of_colour_and_the_normalisation():
    pipe = source(6).photometric_distortion().color_jitter(0.4, 0.4, 0.4, 0.1).random_gaussian_blur().random_flip()
    for batch in pipe.random_resize(scale=(0.5, 1)).normalize().batch(3, stride=8, dtype=torch.bfloat16):
        assert torch.equal(batch.extras["clip"], torch.stack([batch.images.tensors] * 2, 1))
    alone = one(extras={"clip": ss.Frames([noise(4, 4, 3)])}).solarize(0)[0]
    assert np.array_equal(alone.extras["clip"].array[0], 255 - noise(4, 4, 3))


def test_each_kind_collates_as_its_class_says():
    batch = source().subsample_points(30).map(lambda s: s.with_extras(bare=Bare([[1, 2]]))).batch(2, stride=32)[0]
    extras = batch.extras
    shapes = {name: tuple(extras[name].shape) for name in ("depth", "flow", "clip", "strength", "outward")}
    assert list(shapes.values()) == [(2, 64, 64), (2, 2, 64, 64), (2, 2, 3, 64, 64), (60,), (60, 3)]
    assert torch.equal(extras["strength"], batch.points.features[:, 3])
    assert torch.equal(extras["depth"] == -1, batch.images.mask)
    assert (extras["marks"][1][1], extras["bare"][1].xy, extras["note"]) == (["one", "two"], [[1, 2]], ["plain"] * 2)
    elsewhere = batch.to("meta").extras
    assert {elsewhere["lanes"][0].lines[0].device.type, elsewhere["marks"][0][0].device.type} == {"meta"}


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_every_kind_crosses_worker_processes(start_method):
    pipe = moved(source()).map(with_patch_mask)
    with pipe.loader(1, executor="processes", start_method=start_method) as loader:
        assert list(map(contents_of, loader)) == list(map(contents_of, pipe))


def test_every_kind_crosses_processes_between_a_streams_stages_and_in_a_batch():
    pipe = moved(source().resize(scale=0.9).filter(lambda sample: True))
    with pipe.loader(1, executor="processes") as loader:
        assert list(map(contents_of, loader)) == list(map(contents_of, pipe))
    with pipe.batch(2).loader(1, executor="processes") as loader:
        (batch,), (expected,) = loader, pipe.batch(2)
    assert torch.equal(batch.extras["lanes"][1].lines[0], expected.extras["lanes"][1].lines[0])
    assert torch.equal(batch.extras["clip"], expected.extras["clip"])


def test_every_kind_is_cached(tmp_path):
    calls = []
    pipe = moved(source().map(lambda sample: calls.append(1) or sample)).map(with_patch_mask)
    cached = pipe.voxelize((1, 1, 1), (-5, -5, -5, 5, 5, 5), 4, 99).cache(tmp_path)
    list(cached)
    kept = list(cached)
    assert len(calls) == 2
    assert [(contents_of(s), s.meta) for s in kept] == [(contents_of(s), s.meta) for s in pipe]
    truth = cached.batch(2)[0].original_point_labels[1]
    assert truth.tolist() == every_kind(seed=1).point_labels.tolist()


def test_every_kind_is_packed_under_its_stable_name(tmp_path):
    pipe = source().map(with_patch_mask)
    (path,) = ss.pack(pipe, tmp_path / "a")
    ss.pack(ss.sources.shards(path), tmp_path / "b")
    for shards in (ss.sources.shards(path), ss.sources.shards(tmp_path / "b")):
        assert list(map(contents_of, shards.decode())) == list(map(contents_of, pipe))
    with tarfile.open(path) as tar:
        assert all(name.endswith((".npy", ".json", ".gz")) for name in tar.getnames())


def test_a_stored_kind_whose_class_is_not_defined_is_named(tmp_path, monkeypatch):
    ss.pack(source(1), tmp_path / "a")
    monkeypatch.delitem(KINDS._classes, "tests.marks")
    with pytest.raises(ss.DataError, match=r"stored_as='tests\.marks'.*define or import"):
        ss.sources.shards(tmp_path / "a").decode()[0]


def test_every_kind_is_cut_into_tiles():
    tiles = list(source(1).tiles(height=20, width=30))
    for tile, (top, left) in zip(tiles, [(0, 0), (0, 30), (20, 0), (20, 30)], strict=True):
        assert contents_of(tile) == contents_of(source(1).crop(top=top, left=left, height=20, width=30)[0])
    assert [tile.extras["marks"].names for tile in tiles] == [["one"], [], [], ["two"]]


@pytest.mark.parametrize("as_batch", [False, True])
@pytest.mark.parametrize("name", ["depth", "flow", "clip", "lanes", "strength", "outward", "marks"])
def test_every_kind_is_drawn(name, as_batch):
    def picture(pipe):
        return (pipe.batch(2) if as_batch else pipe)[0].show()

    without = source().map(lambda s: s.replace(extras={own: v for own, v in s.extras.items() if own != name}))
    assert picture(source()).tobytes() != picture(without).tobytes()


def test_every_kind_joins_a_partners():
    own, partner, where = every_kind(), every_kind("b", 1), np.zeros((HEIGHT, WIDTH), bool)
    where[:, 45:] = True
    joined = own.join(partner.warp([[-1, 0, WIDTH], [0, 1, 0]]), where)
    assert np.array_equal(joined.image[..., 2], 90 + where)
    assert np.array_equal(joined.extras["clip"].array[1], joined.image)
    assert np.array_equal(joined.extras["depth"].array, joined.semantic)
    assert np.array_equal(joined.extras["flow"].array[..., 0], np.where(where, -3, 3))
    assert joined.instances.boxes.tolist() == [[4, 4, 16, 14], [36, 22, 45, 36], [45, 4, 56, 14]]
    assert np.array_equal(np.tensordot(joined.instances.labels, joined.instances.masks, 1), joined.semantic)
    assert joined.instances.keypoints[1, :, 2].tolist() == [2, 0]
    assert joined.extras["marks"].names == ["one", "two", "one"]
    ends = [sorted(line[[0, -1], 0].tolist()) for line in joined.extras["lanes"].lines]
    assert np.allclose(ends, [[2, 45], [45, 58]], atol=1)
    assert joined.extras["lanes"].ids.tolist() == [0, 1]
    assert np.array_equal(joined.extras["strength"].array, np.r_[own.points[:, 3], partner.points[:, 3]])
    assert np.array_equal(joined.point_labels, joined.points[:, 3] > 0)
    assert (len(joined.instances3d), joined.meta.matrix) == (2, None)


def test_a_join_keeps_each_sides_padding_and_refuses_what_does_not_fit():
    own, where = every_kind(), np.indices((HEIGHT, WIDTH))[0] >= 20
    joined = own.warp([[1, 0, 5], [0, 1, 0]]).join(own.warp([[1, 0, -5], [0, 1, 0]]), where)
    batch = ss.sources.samples([joined]).batch(1)[0]
    assert torch.equal(batch.images.mask, batch.semantic == 255)
    assert batch.images.mask.sum() == 5 * HEIGHT
    for partner, mask, cause in (
        (own, None, "where="),
        (own.replace(semantic=None), where, "same fields"),
        (own.replace(label=3), where, "same fields"),
    ):
        with pytest.raises(ValueError, match=cause):
            own.join(partner, mask)


def test_a_prediction_of_any_kind_is_taken_back():
    batch = source(1).resize(scale=2).flip().rotate(90, expand=True).pad(divisor=32).batch(1, stride=64)[0]
    truth = every_kind().extras
    (marks,) = batch.restore_fields([Marks(*batch.extras["marks"][0])])
    (lanes,) = batch.restore_fields(batch.extras["lanes"])
    (flow,) = batch.restore_fields([ss.Dense(batch.extras["flow"][0].permute(1, 2, 0).numpy(), vectors=True)])
    assert np.allclose(marks.xy, truth["marks"].xy)
    assert np.allclose(lanes.lines[0], truth["lanes"].lines[0], atol=1e-4)
    assert np.allclose(flow.array, truth["flow"].array)


def test_a_kind_with_only_moved_works_and_is_refused_by_name_where_it_cannot(tmp_path):
    sample = ss.Sample("a", image=noise(8, 8, 3), extras={"bare": Bare([[1, 2]])})
    pipe = ss.sources.samples([sample]).flip()
    assert copy.deepcopy(pickle.loads(pickle.dumps(pipe[0]))).extras["bare"].xy.tolist() == [[7, 2]]
    assert pipe.batch(1)[0].show().size == pipe.batch(1).map(lambda batch: batch.replace(extras={}))[0].show().size
    for attempt, cause in (
        (lambda: sample.join(sample, np.ones((8, 8), bool)), r"extras\['bare'\] cannot join.*no joined method"),
        (lambda: pipe.cache(tmp_path / "a")[0], "a Bare cannot be stored.*to_arrays"),
        (lambda: ss.pack(ss.sources.samples([sample]), tmp_path / "b"), r"extras\['bare'\].*stored_as"),
        (lambda: sample.replace(image=noise(4, 4, 3)), r"replace its extras\['bare'\]"),
    ):
        with pytest.raises((ValueError, TypeError), match=cause):
            attempt()


def test_a_stable_name_is_one_classs_own():
    with pytest.raises(ValueError, match="taken by the field Dense"):

        class Depth(ss.Dense):
            stored_as = "dense"

    class Heir(Marks):
        pass

    with pytest.raises(TypeError, match="Heir cannot be stored"):
        stored(Heir([[1, 2]], ["a"]))


@pytest.mark.parametrize("library", ["albumentations", "torchvision"])
def test_another_librarys_transform_moves_what_it_can_and_refuses_the_rest(library):
    module = pytest.importorskip("albumentations" if library == "albumentations" else "torchvision.transforms.v2")
    if library == "albumentations":
        colours = ss.interop.from_albumentations(module.ColorJitter(p=1))
        both = ss.interop.from_albumentations([module.ColorJitter(p=1), module.VerticalFlip(p=1)])
    else:
        colours = ss.interop.from_torchvision(module.ColorJitter(0.5, 0.5))
        both = ss.interop.from_torchvision([module.ColorJitter(0.5, 0.5), module.RandomVerticalFlip(1)])

    def only(*names):
        return source(1).map(lambda sample: sample.replace(extras={name: sample.extras[name] for name in names}))

    for sample in (source(1).apply(colours)[0], only("clip", "depth", "strength").apply(both)[0]):
        assert not np.array_equal(sample.image[..., 2], every_kind().image[..., 2])
        assert np.array_equal(sample.extras["clip"].array, [sample.image] * 2)
        assert np.array_equal(sample.extras["depth"].array, sample.semantic)
    assert (sample.meta.matrix, sample.meta.scale_x, sample.meta.flip) == (None, None, None)
    for name in ("flow", "lanes", "marks"):
        with pytest.raises(ValueError, match=rf"extras\['{name}'\].*transform"):
            only(name).apply(both)[0]
