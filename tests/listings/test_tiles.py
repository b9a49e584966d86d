"""Tiles, stitching, and large TIFFs that are read by the window."""

import pickle
import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import tifffile
import torch
from chains import build, geometric, step
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from programs import stitching
from support import PROJECT, coco_files, contents, noise, one, python, rectangle, torchrun

import streamseg as ss
from streamseg._decoders import image as decoding
from streamseg._decoders import rasters
from streamseg._formats import tiff_windows
from streamseg._storage.zips import ZipMember

sides = st.integers(1, 30)


def stitched(pipe, predict, batches=None, **options):
    stitcher = ss.Stitcher(pipe, **options)
    wholes = [whole for batch in batches or pipe for whole in stitcher.add(batch, predict(batch))]
    stitcher.finish()
    return {whole.key: whole for whole in wholes}


@given(sides, sides, sides, sides, st.floats(0.3, 1), st.sampled_from([1, 3]), st.booleans())
def test_any_label_tiled_and_stitched_is_itself(rows, columns, height, width, overlap, ranks, is_shuffled):
    labels = [noise(rows, columns, high=5), noise(columns, rows + 3, high=5)]
    stride = max(int(height * overlap), 1), max(int(width * overlap), 1)
    tiles = ss.sources.samples([ss.Sample(semantic=label) for label in labels]).tiles(
        height=height, width=width, stride=stride
    )
    tiles = (tiles.shuffle() if is_shuffled else tiles).random_flip().pad(divisor=4)
    batches = [batch for rank in range(ranks) for batch in tiles.shard(rank, ranks).batch(16, stride=3)]
    for predict in (lambda batch: batch.semantic, lambda batch: batch.semantic[:, None].half()):
        wholes = stitched(tiles, predict, batches)
        for key, label in enumerate(labels):
            assert wholes[str(key)].prediction.reshape(label.shape).tolist() == label.tolist()
            assert np.array_equal(wholes[str(key)].semantic, label)


@pytest.mark.xdist_group("shared_memory")
def test_three_real_ranks_give_each_image_once_and_as_one_rank_does(tmp_path):
    python(*torchrun(3), PROJECT / "tests/programs/stitching.py", tmp_path)
    runs = zip(*(torch.load(tmp_path / f"{rank}.pt") for rank in range(3)), strict=True)
    for ranks, order in zip(runs, (stitching.tiles(), stitching.tiles().shuffle()), strict=True):
        alone = stitching.stitch(order.batch(5, height=16, width=16))
        assert sorted(key for found in ranks for key in found) == sorted(alone) == ["0", "1", "2", "3"]
        assert sum(map(bool, ranks)) > 1
        for key, (labels, truth, mean) in (item for found in ranks for item in found.items()):
            assert torch.equal(labels, truth)
            assert torch.equal(mean, alone[key][2])


@pytest.mark.parametrize("align_corners", [False, True])
def test_it_equals_mmsegmentations_sliding_window(mmseg_models, shapes, align_corners):
    torch.manual_seed(0)
    net = torch.nn.Conv2d(3, 4, 7, stride=4, padding=3).requires_grad_(False)
    model = SimpleNamespace(
        test_cfg=SimpleNamespace(crop_size=(64, 96), stride=(43, 50)),
        out_channels=4,
        align_corners=align_corners,
        encode_decode=lambda x, _: torch.nn.functional.interpolate(
            net(x), x.shape[2:], mode="bilinear", align_corners=align_corners
        ),
    )
    for short in (50, 150):  # the first is lower than a tile
        source = shapes.take(3).decode().resize(short=short).normalize()
        tiles = source.tiles(height=64, width=96, stride=(43, 50)).batch(1)
        ours = stitched(tiles, lambda batch: net(batch.images.tensors), align_corners=align_corners)
        for batch in source.batch(1):
            data = ss.interop.to_mmseg(batch)
            theirs = mmseg_models.segmentors.EncoderDecoder.slide_inference(model, data["img"], data["img_metas"], True)
            torch.testing.assert_close(ours[batch.keys[0]].prediction, theirs[0], rtol=0, atol=1e-5)


def test_views_of_tiles_are_averaged():
    image = noise(9, 14, 1).astype(np.float32)
    pipe = one(image=image).tiles(height=6, width=6, stride=4).views(lambda v: v, lambda v: v.flip()).batch(4)
    (whole,) = stitched(pipe, lambda b: [b.views[0].images.tensors, 3 * b.views[1].images.tensors]).values()
    assert np.array_equal(whole.prediction[0], 2 * image[..., 0])


@pytest.fixture
def decoded(monkeypatch):
    paths, read = [], decoding.read_picture
    for module in (decoding, rasters):
        monkeypatch.setattr(module, "read_picture", lambda path, *rest: paths.append(path) or read(path, *rest))
    return paths


@pytest.mark.parametrize(
    "cut",
    [
        lambda p: p.tiles(height=64, width=64).decode(),
        lambda p: p.shuffle().decode().resize(short=100).pad(divisor=48).tiles(height=64, width=64).shuffle(),
        lambda p: ss.concat([p.decode().rotate(30, expand=True)]).tiles(height=64, width=64),
        lambda p: ss.concat([p.tiles(height=64, width=64)]).decode(),
    ],
)
def test_planning_reads_headers_alone_and_each_image_is_decoded_once(shapes, decoded, cut):
    pipe = cut(shapes.take(3))
    assert (len(pipe) > 12, decoded) == (True, [])
    with pipe.batch(2).loader(2) as loader:
        assert len({key for batch in loader for key in batch.keys}) == len(pipe)
    assert len(decoded) == len(set(decoded)) == 6


def test_a_tile_is_the_crop_that_its_key_names(shapes, tmp_path):
    source = shapes.take(2).decode().resize(short=90).cache(tmp_path).normalize()
    for tile in pickle.loads(pickle.dumps(source.tiles(height=64, width=50, stride=40))):
        key, top, left = map(int, tile.key.replace("@", ",").split(","))
        crop = source.crop(top=top, left=left, height=64, width=50)[key]
        assert np.array_equal(tile.image, crop.image)
        assert np.array_equal(tile.semantic, crop.semantic)


def test_maps_on_either_side_of_tiles_and_decode_all_count(shapes):
    def note(name):
        return lambda sample: sample.replace(extras={**sample.extras, name: sample.key})

    tiles = shapes.take(1).map(note("whole")).tiles(height=999, width=999).map(note("tile")).decode()
    assert dict(ss.concat([tiles])[0].extras) == {"whole": "0000", "tile": "0000@0,0"}
    late = shapes.take(1).decode().map(lambda sample: sample.replace(label=7)).tiles(height=99, width=99)
    assert {sample.label for sample in late} == {7}


def test_objects_are_cut_with_their_tiles(tmp_path):
    tiles = coco_files(tmp_path, rectangle(40, 10, 20, 5)).tiles(height=50, width=50).decode()
    assert [tile.instances.boxes.tolist() for tile in tiles] == [[[40, 10, 50, 15]], [[0, 10, 10, 15]], [], []]


def test_a_split_keeps_an_images_tiles_together(shapes):
    train, test = shapes.tiles(height=64, width=64).split((0.5, 0.5))
    assert {tile.key[:4] for tile in test} == {sample.key for sample in shapes.split((0.5, 0.5))[1]}
    assert not {tile.key[:4] for tile in train} & {tile.key[:4] for tile in test}


def label_of(batch):
    return batch.semantic


@pytest.mark.parametrize(
    ("use", "words"),
    [
        (lambda p: p.random_flip().tiles(height=4, width=4), "before random_flip"),
        (lambda p: p.tiles(height=4, width=4, stride=5), "leave pixels out"),
        (
            lambda p: p.map(lambda s: s.replace(semantic=noise(3, 3))).flip().tiles(height=4, width=4)[0],
            "keep the size",
        ),
        (lambda p: stitched(p.tiles(height=4, width=4).take(3).batch(1), label_of), "'0' lacks 1"),
        (lambda p: stitched(p.tiles(height=4, width=4).repeat(2).batch(8), label_of), "came twice"),
        (lambda p: stitched(p.tiles(height=4, width=4).batch(3, drop_last=True), label_of), "lose tiles"),
        (lambda p: stitched(p.tiles(height=4, width=4).center_crop(height=2, width=2).batch(1), label_of), "lost"),
    ],
)
def test_what_would_lose_pixels_is_refused(use, words):
    with pytest.raises(ValueError, match=words):
        use(one(semantic=noise(8, 8, high=3)))


@pytest.fixture(scope="module", autouse=True)
def small_tiffs_have_windows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tiff_windows, "_FEWEST_PIXELS", 1)
        yield


@pytest.fixture(scope="module")
def scene(tmp_path_factory):
    """An image, its label and its depth as tiled TIFFs, and under names that make them be read whole."""
    folder = tmp_path_factory.mktemp("scene")
    label = (noise(300, 270, high=400, dtype=int) == 0) * np.uint8(255)
    for name, array in (("image", noise(300, 270, 3)), ("label", label), ("depth", noise(300, 270, dtype=np.float32))):
        tifffile.imwrite(folder / f"{name}.tif", array, tile=(32, 48), compression="zlib")
        shutil.copy(folder / f"{name}.tif", folder / f"{name}.png")
    return folder


def scene_pipe(folder, ending="tif", **options):
    row = {name: f"{name}.{ending}" for name in ("image", "label", "depth")} | {"name": "scene"}
    options = {"label_map": {255: 1}, "num_classes": 2} | options
    return ss.sources.table([row], root=folder, key="name", dense=["depth"], **options).decode()


others = st.one_of(
    step("random_affine", degrees=st.just(180), scale=st.just((0.5, 2))),
    step("resize", scale=st.floats(0.2, 2), interpolation=st.sampled_from(["bilinear", "bicubic"])),
    step("random_crop", height=sides, width=sides, containing=st.just(1)),
)


@settings(max_examples=150)
@given(st.lists(geometric | others, max_size=4), st.integers(0, 99))
def test_windows_give_the_bytes_of_the_whole_file(scene, chain, seed):
    paged, whole = (
        build(scene_pipe(scene, ending).seed(seed), chain).random_crop(height=20, width=25).batch(1)[0]
        for ending in ("tif", "png")
    )
    assert contents([paged]) == contents([whole])
    assert torch.equal(paged.extras["depth"], whole.extras["depth"])


@pytest.fixture
def segments(monkeypatch):
    for kept in (tiff_windows._layouts, tiff_windows._revisited):  # earlier tests have read the same scene
        kept._empty()
    read, segment = [], tiff_windows.TiffWindows._segment
    monkeypatch.setattr(
        tiff_windows.TiffWindows, "_segment", lambda *given: read.append((given[0].path, given[2])) or segment(*given)
    )
    return read


def test_only_the_segments_under_a_window_are_read_and_tiles_read_each_once(scene, segments):
    source = scene_pipe(scene)
    assert source[0].meta.ori_shape == (300, 270)  # which checks the label
    segments.clear()
    source.crop(top=40, left=40, height=20, width=20).batch(1)[0]
    assert sorted(index for _, index in segments) == [6, 6, 6, 7, 7, 7]
    segments.clear()
    list(source.tiles(height=50, width=50, stride=30).batch(4))
    assert len(segments) == len(set(segments)) == 3 * 60


def test_once_crops_have_met_each_further_segment_is_decoded_once(scene, segments):
    source = scene_pipe(scene)
    for _ in range(2):
        source.crop(top=40, left=40, height=20, width=20).batch(1)[0]
    segments.clear()
    for _ in range(3):
        source.crop(top=200, left=200, height=20, width=20).batch(1)[0]
    assert len(segments) == len(set(segments)) > 0


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("layout", [{"tile": (32, 48)}, {"rowsperstrip": 7}, {"tile": (32, 48), "predictor": 2}])
@pytest.mark.parametrize("planar", ["contig", "separate"])
def test_deflated_segments_are_read_and_their_checksums_kept(tmp_path, monkeypatch, order, layout, planar):
    monkeypatch.setattr(tiff_windows, "_FEWEST_PIXELS", 1)
    path, pixels = tmp_path / "a.tif", noise(70, 100, 4).astype(np.uint16) * 251
    stored = pixels if planar == "contig" else pixels.transpose(2, 0, 1)
    options = {"byteorder": order, "planarconfig": planar, "photometric": "minisblack", "compression": "zlib"}
    tifffile.imwrite(path, stored, **options, **layout)
    assert np.array_equal(tiff_windows.open_windows(str(path), 10**6).read(3, 5, 70, 100).pixels, pixels[3:, 5:])
    with tifffile.TiffFile(path) as file:
        end = file.pages.first.dataoffsets[0] + file.pages.first.databytecounts[0]
    (data := bytearray(path.read_bytes()))[end - 1] ^= 1
    (damaged := tmp_path / "b.tif").write_bytes(data)
    with pytest.raises(ss.DataError, match="in segment 0"):
        tiff_windows.open_windows(str(damaged), 10**6).read(0, 0, 1, 1)


def test_one_sweep_leaves_no_segments_behind(scene, segments):
    list(scene_pipe(scene).tiles(height=50, width=50, stride=30).batch(4))
    assert segments
    assert not tiff_windows._revisited._kept


@pytest.mark.parametrize(
    ("array", "options"),
    [
        (noise(50, 70, 5, high=60000, dtype=np.uint16), {"planarconfig": "contig", "byteorder": ">", "predictor": 2}),
        (noise(5, 50, 70, dtype=np.float32), {"planarconfig": "separate", "bigtiff": True}),
        (np.dstack([noise(50, 70, 3), noise(50, 70, high=2) * 255]), {"photometric": "rgb", "extrasamples": [2]}),
        (noise(50, 70, 3), {"photometric": "rgb", "tile": None, "rowsperstrip": 7, "compression": "lzw"}),
        (noise(50, 70, 3), {"photometric": "rgb", "compression": "jpeg"}),
        (noise(50, 70, 3), {"photometric": "rgb", "compression": "webp"}),
        (noise(50, 70), {"compression": "lerc"}),
        (noise(50, 70), {"photometric": "palette", "colormap": noise(3, 256, high=65536, dtype=np.uint16)}),
        (noise(50, 70) > 99, {}),
    ],
)
def test_each_kind_of_tiff_has_the_same_pixels_by_the_window(tmp_path, segments, array, options):
    pytest.importorskip("imagecodecs")
    for name in ("a.tif", "b.png"):
        tifffile.imwrite(
            tmp_path / name, array, **{"tile": (16, 32), "compression": "zlib", "photometric": 1} | options
        )
    paged, whole = ss.sources.images(tmp_path).decode().crop(top=9, left=20, height=99, width=99)
    assert (paged.image.dtype, paged.image.tolist()) == (whole.image.dtype, whole.image.tolist())
    assert segments


def test_a_bad_label_value_is_found_whichever_crop_is_drawn(scene, tmp_path):
    shutil.copytree(scene, tmp_path, dirs_exist_ok=True)
    pipe = scene_pipe(tmp_path).crop(top=0, left=0, height=8, width=8).batch(1)
    assert len(pipe[0]) == 1
    label = np.zeros((300, 270), np.uint8)
    label[299, 269] = 7
    tifffile.imwrite(tmp_path / "label.tif", label, tile=(32, 48))
    with pytest.raises(ss.DataError, match=r"label\.tif.*from row 256.*the value 7"):
        pipe[0]
    Image.fromarray(label).save(tmp_path / "label.tif", compression="jpeg")
    with pytest.raises(ss.DataError, match="lossless"):
        pipe[0]


def test_damage_is_named_and_can_be_replaced(scene, tmp_path):
    data = (scene / "image.tif").read_bytes()
    (tmp_path / "cut.tif").write_bytes(data[:-9])
    (tmp_path / "good.tif").write_bytes(data)
    (tmp_path / "spoilt.tif").write_bytes(data[:-40] + bytes(40))
    source = ss.sources.images(tmp_path).decode()
    with pytest.raises(ss.DataError, match=r"cut\.tif.*ends before its last segment"):
        source[0]
    with pytest.raises(ss.DataError, match=r"spoilt\.tif.*segment 59"):
        source.batch(1)[2]
    with pytest.warns(ss.DataWarning):
        assert source.replace_errors(limit=2).batch(3)[0].keys == ["good.tif"] * 3


@pytest.mark.xdist_group("shared_memory")
def test_windows_work_in_processes_archives_and_the_cache(scene, tmp_path):
    def crops(source):
        return source.repeat(3).random_crop(height=20, width=20, containing=1).batch(2)

    expected = contents(crops(scene_pipe(scene)))
    with crops(scene_pipe(scene)).loader(1, executor="processes") as loader:
        assert contents(loader) == expected
    assert contents(crops(scene_pipe(shutil.make_archive(tmp_path / "scene", "zip", scene)))) == expected
    assert contents(crops(scene_pipe(scene).cache(tmp_path / "cache"))) == expected


def test_a_compressed_member_of_a_zip_is_unpacked_once_for_all_its_windows(scene, tmp_path, monkeypatch):
    tiles = scene_pipe(shutil.make_archive(tmp_path / "scene", "zip", scene)).tiles(height=64, width=64)
    unpacked, read = [], ZipMember.read
    monkeypatch.setattr(ZipMember, "read", lambda *given: unpacked.append(given[2]) or read(*given))
    assert contents(tiles.batch(4)) == contents(scene_pipe(scene).tiles(height=64, width=64).batch(4))
    assert len(unpacked) == 3


@pytest.mark.parametrize("ending", ["tif", "png"])
def test_a_cache_of_tiles_keeps_the_whole_label_once_and_makes_it_again(scene, tmp_path, ending):
    def large_entries():
        return [path for path in tmp_path.glob("*/*") if path.stat().st_size > 300 * 270]

    source = scene_pipe(scene, ending)
    tiles = source.tiles(height=64, width=64).cache(tmp_path).batch(4)
    for is_removed in (False, True, False, False):
        whole = stitched(tiles, lambda batch: batch.semantic)["scene"]
        assert whole.semantic.tolist() == whole.prediction.tolist() == source[0].semantic.tolist()
        (entry,) = large_entries()
        if is_removed:
            entry.unlink()
    entry.write_bytes(b"damaged")
    with pytest.raises(ss.DataError, match="next pass makes it again"):
        _ = tiles[0].original_semantic
    for _ in range(2):
        assert pickle.loads(pickle.dumps(tiles[0])).original_semantic[3].tolist() == whole.semantic.tolist()


@pytest.mark.filterwarnings("ignore:a bad sample")
def test_a_bad_images_tiles_are_one_bad_sample_and_weigh_nothing(scene):
    good = scene_pipe(scene)
    bad = good.map(lambda sample: sample.replace(image=sample.image[:5]))
    tiles = ss.concat([good, bad]).tiles(height=160, width=160).replace_errors(1)
    with tiles.batch(4).loader(0) as loader:
        assert [batch.is_filler.sum() for batch in loader] == [0, 4]
        assert len(loader.errors) == 1
    assert len(list(tiles.filter(lambda sample: True))) == 4
    assert [weight > 0 for weight in ss.balanced_weights(tiles).values()] == [True] * 4 + [False] * 4


def test_a_map_between_tiles_and_decode_can_remove_an_extra_but_not_change_the_file(scene):
    tiles = ss.sources.table([{"image": "image.png", "site": "a"}], root=scene).tiles(height=200, width=200)
    assert not tiles.map(lambda sample: sample.replace(extras={})).decode()[0].extras
    with pytest.raises(ValueError, match="before tiles"):
        tiles.map(lambda sample: sample.replace(path=scene / "depth.png")).decode()[0]


def test_a_tiff_that_is_replaced_while_it_is_open_is_refused(scene, tmp_path):
    shutil.copytree(scene, tmp_path / "copy")
    tiles = scene_pipe(tmp_path / "copy").tiles(height=64, width=64)
    assert tiles[0].image.shape == (64, 64, 3)
    unread, new = tiles[9], noise(300, 270, 3)
    tifffile.imwrite(tmp_path / "copy/image.tif", new, tile=(64, 64))
    with pytest.raises(ss.DataError, match="changed after it was opened"):
        _ = unread.image
    assert np.array_equal(tiles[0].image, new[:64, :64])
