"""`from_mmseg` and `to_mmseg` against real mmsegmentation 0.30: its configs, data sets and models."""

import importlib
from pathlib import Path

import numpy as np
import pytest
import torch
from mmseg_configs import LABELS, LOAD, RATIOS, Replay, config_1
from support import noise, save

import streamseg as ss
from streamseg.interop import from_mmseg, to_mmseg

pytestmark = pytest.mark.usefixtures("mmseg")
SETS = ["ade20k", "cityscapes", "pascal_voc12"]
MEAN, STD = (torch.tensor(values)[:, None, None] for values in ([123.675, 116.28, 103.53], [58.395, 57.12, 57.375]))
NORMALIZE = {"type": "Normalize", "mean": [100, 110, 120], "std": [50, 60, 70]}


def stock_folder():
    return Path(importlib.import_module("mmseg").__file__).parent / ".mim/configs/_base_"


def stock(name):
    from mmcv import Config

    return Config.fromfile(stock_folder() / f"{name}.py")


def build(config, **options):
    from mmseg.datasets import build_dataset

    return build_dataset(config, options)


@pytest.fixture
def real_files(data, tmp_path, monkeypatch):
    """Real files where the stock configs look for them."""
    voc = tmp_path / "data/VOCdevkit/VOC2012"
    links = {
        "ade/ADEChallengeData2016": "ade20k",
        "VOCdevkit/VOC2012/SegmentationClassAug": "voc/VOC2012/SegmentationClass",
    }
    links |= {f"VOCdevkit/VOC2012/{part}": f"voc/VOC2012/{part}" for part in ("JPEGImages", "SegmentationClass")}
    for part in ("leftImg8bit", "gtFine"):
        links |= {f"cityscapes/{part}/{split}": f"cityscapes_small/{part}/val" for split in ("train", "val")}
    for link, target in links.items():
        (tmp_path / "data" / link).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / link).symlink_to(data / target)
    names = (data / "voc/VOC2012/ImageSets/Segmentation/trainval.txt").read_text().split()
    (voc / "ImageSets/Segmentation").mkdir(parents=True)
    for split, chosen in (("train", names[:0:-1]), ("val", names), ("aug", names[:2])):
        (voc / f"ImageSets/Segmentation/{split}.txt").write_text("\n".join(chosen))
    monkeypatch.chdir(tmp_path)


def assert_same_meta(ours, theirs):
    assert ours.keys() - theirs.keys() == {"is_filler"}
    assert Path(ours["filename"]).samefile(theirs["filename"])
    for key in theirs.keys() - {"filename"}:
        np.testing.assert_equal(ours[key], theirs[key], key)


def assert_same_colors(apart):
    assert apart.abs().mean() <= 2.5
    assert apart.abs().max() <= 12.001


@pytest.mark.usefixtures("real_files")
@pytest.mark.parametrize("name", SETS)
def test_stock_training_configs_of_both_versions_match(mmseg, monkeypatch, name):
    pytest.importorskip("mmengine")
    config = stock(f"datasets/{name}").data.train
    dataset, old, new = build(config), from_mmseg(config), from_mmseg(config_1(name, "train"))
    assert len(old) == len(new) == len(dataset)
    assert list(old.class_names) == list(new.class_names) == [name.strip() for name in dataset.CLASSES]
    replay = Replay(monkeypatch, mmseg.transforms)
    for seed in range(6):
        index = seed % len(dataset)
        ours = to_mmseg(replay.ours(old.seed(seed).batch(1), index))
        theirs = {key: container.data for key, container in dataset[index].items()}
        assert ours.keys() == theirs.keys()
        assert (ours["img"].dtype, ours["gt_semantic_seg"].dtype) == (torch.float32, torch.int64)
        assert torch.equal(ours["gt_semantic_seg"][0], theirs["gt_semantic_seg"])
        assert_same_colors((ours["img"][0] - theirs["img"]) * STD)
        assert_same_meta(ours["img_metas"][0], theirs["img_metas"])

        (pixels,), (sample,) = to_mmseg(new.seed(seed).batch(1, stride=32)[index], version="1.x").values()
        height, width = theirs["img_metas"]["img_shape"][:2]
        assert (pixels.dtype, sample.img_shape) == (torch.uint8, (height, width))
        assert torch.equal(sample.gt_sem_seg.data, theirs["gt_semantic_seg"][:, :height, :width])
        assert_same_colors(pixels.flip(0) - (theirs["img"] * STD + MEAN)[:, :height, :width])


@pytest.mark.usefixtures("real_files")
@pytest.mark.parametrize("name", SETS)
def test_stock_test_configs_of_both_versions_match(name):
    pytest.importorskip("mmengine")
    config = stock(f"datasets/{name}").data.test
    dataset, old, new = build(config, test_mode=True), from_mmseg(config), from_mmseg(config_1(name, "test"))
    assert len(old) == len(new) == len(dataset)
    for index in range(min(len(dataset), 4)):
        batch, theirs = old.batch(1)[index], dataset[index]
        ours, truth = to_mmseg(batch), torch.from_numpy(dataset.get_gt_seg_map_by_idx(index)).long()
        if dataset.reduce_zero_label:  # 0.x leaves that to its metrics
            truth = torch.where((truth == 0) | (truth == 255), 255, truth - 1)
        assert ours.keys() == theirs.keys()
        assert len(ours["img"]) == len(theirs["img"]) == 1
        assert ((ours["img"][0][0] - theirs["img"][0]) * STD).abs().max() <= 1.001
        assert_same_meta(ours["img_metas"][0][0], theirs["img_metas"][0].data)
        assert torch.equal(batch.original_semantic[0], truth)

        (pixels,), (sample,) = to_mmseg(new.batch(1)[index], version="1.x").values()
        assert (pixels.flip(0) - (theirs["img"][0] * STD + MEAN)).abs().max() <= 1.001
        assert torch.equal(sample.gt_sem_seg.data[0], truth)
        assert Path(sample.seg_map_path).samefile(Path(dataset.ann_dir, dataset.get_ann_info(index)["seg_map"]))


@pytest.fixture
def small(tmp_path):
    """A 0.x config without a pipeline, over files whose names sort differently from their keys."""
    for seed, name in enumerate(["a", "a-1", "b/a"]):
        save(tmp_path / f"images/{name}.png", noise(37 + 9 * seed, 53, 3, seed=seed))
        save(tmp_path / f"labels/{name}.png", noise(37 + 9 * seed, 53, seed=seed, high=4))
    folders = {"data_root": str(tmp_path), "img_dir": "images", "ann_dir": "labels", "img_suffix": ".png"}
    return {"type": "CustomDataset", "classes": list("abcd"), **folders}


@pytest.mark.parametrize(
    "options",
    [
        {"img_scale": (90, 40), "img_ratios": RATIOS, "flip": True},
        {"img_scale": None, "img_ratios": RATIOS, "flip": True, "flip_direction": ["horizontal", "vertical"]},
        {"img_scale": [(90, 40), (30, 30)], "img_ratios": [2.0]},
    ],
)
@pytest.mark.parametrize(
    "steps",
    [
        [{"type": "Resize"}, {"type": "RandomFlip"}, NORMALIZE, {"type": "Pad", "size_divisor": 32, "pad_val": 2}],
        [{"type": "Resize", "keep_ratio": False}, {"type": "RandomFlip"}, NORMALIZE],
        [{"type": "Resize", "min_size": 45}, {"type": "RandomFlip"}, {"type": "Pad", "size": (200, 120), "pad_val": 9}],
    ],
)
def test_test_time_views_match(small, options, steps):
    pack = [{"type": "ImageToTensor", "keys": ["img"]}, {"type": "Collect", "keys": ["img"]}]
    config = small | {"pipeline": [LOAD, {"type": "MultiScaleFlipAug", "transforms": steps + pack, **options}]}
    dataset = build(config, test_mode=True)
    for index, ours in enumerate(from_mmseg(config).batch(1).map(to_mmseg)):
        theirs = dataset[index]
        for image, expected in zip(ours["img"], theirs["img"], strict=True):
            assert (image.dtype, image.shape[1:]) == (expected.dtype, expected.shape)
            assert (image[0].float() - expected).abs().max() <= (0.0201 if NORMALIZE in steps else 1)
        for (meta,), expected in zip(ours["img_metas"], theirs["img_metas"], strict=True):
            assert_same_meta(meta, expected.data | ({} if meta["flip"] else {"flip_direction": "horizontal"}))


@pytest.mark.parametrize(
    ("steps", "rim"),
    [
        ([{"type": "ResizeToMultiple", "size_divisor": 16}, {"type": "RandomFlip", "flip_ratio": 1}], 0),
        ([{"type": "Resize", "ratio_range": (0.5, 2)}, {"type": "RandomCrop", "crop_size": (20, 30)}], 0),
        ([{"type": "Resize", "img_scale": (60, 20), "ratio_range": (1, 3), "keep_ratio": False}], 0),
        ([{"type": "RandomRotate", "prob": 1, "degree": (20, 20), "pad_val": 99}], 0.08),
    ],
)
@pytest.mark.filterwarnings("ignore:.*flip_ratio")
def test_other_training_steps_match(mmseg, small, monkeypatch, steps, rim):
    config = small | {"pipeline": [LOAD, LABELS, *steps]}
    dataset, pipe, replay = build(config), from_mmseg(config), Replay(monkeypatch, mmseg.transforms)
    monkeypatch.setattr(np.random, "rand", lambda: 0.5)
    for index in range(len(dataset)):
        ours, theirs = to_mmseg(replay.ours(pipe.batch(1), index)), dataset[index]
        assert ours["img_metas"][0]["img_shape"] == theirs["img_shape"]
        assert np.array_equal(ours["gt_semantic_seg"][0, 0], theirs["gt_semantic_seg"])
        apart = np.abs(ours["img"][0].permute(1, 2, 0).numpy().astype(int) - theirs["img"])
        # OpenCV blends a turned image's rim with the fill.
        assert (apart > 1).mean() <= rim


def test_every_stock_config_translates_and_lists_the_same_files(tmp_path, monkeypatch):
    from mmseg.datasets import CustomDataset

    monkeypatch.chdir(tmp_path)
    checked = set()

    def write_files(config):
        if isinstance(config, list) or "dataset" in config:
            return [write_files(one) for one in (config if isinstance(config, list) else [config.dataset])]
        for key in ("img_dir", "ann_dir", "split"):
            for path in np.atleast_1d(config.get(key) or []):
                path = Path(config.data_root, path)
                (path.parent if key == "split" else path).mkdir(parents=True, exist_ok=True)
                if key == "split":
                    path.write_text("x\n")
        with monkeypatch.context() as patch:  # so that their data set tells what its files are called
            patch.setattr("mmcv.scandir", lambda _, suffix, recursive: [f"x{suffix}"])
            patch.setattr("mmcv.FileClient.list_dir_or_file", lambda *_, suffix, **__: [f"x{suffix}"])
            dataset = build(config)
        for part in getattr(dataset, "datasets", [dataset]):
            assert isinstance(part, CustomDataset)
            save(Path(part.img_dir, part.img_infos[0]["filename"]), noise(8, 8, 3))
            save(Path(part.ann_dir, part.img_infos[0]["ann"]["seg_map"]), np.ones((8, 8), np.uint8))
        pipe = from_mmseg(config)
        assert list(pipe.class_names) == [name.strip() for name in dataset.CLASSES]
        assert pipe[0].extras["mmseg"]["reduce_zero_label"] == (
            config.pipeline[1].get("reduce_zero_label", False)
            if "Load" in config.pipeline[1].type
            else part.reduce_zero_label
        )
        checked.add(config.type)

    for path in sorted((stock_folder() / "datasets").glob("*.py")):
        data = stock(f"datasets/{path.stem}").data
        for config in (data.train, data.val):
            write_files(config)
            assert len(from_mmseg(config)) == len(build(config)), path.name
    assert len(checked) >= 15


@pytest.mark.usefixtures("real_files")
def test_a_real_fcn_trains_and_runs_multi_scale_inference(mmseg_models):
    from mmcv.parallel import MMDataParallel

    torch.manual_seed(0)
    settings, norm = stock("models/fcn_r50-d8").model, {"norm_cfg": {"type": "BN"}}
    thin = {"depth": 18, "stem_channels": 8, "base_channels": 4, "strides": (1, 2, 2, 1)}
    settings.update(pretrained=None, backbone=settings.backbone | thin | norm)
    settings.decode_head.update(in_channels=32, channels=8, num_classes=150, **norm)
    settings.auxiliary_head.update(in_channels=16, channels=8, num_classes=150, **norm)
    model, data = mmseg_models.build_segmentor(settings), stock("datasets/ade20k").data
    optimizer, weights = torch.optim.SGD(model.parameters(), 0.1), model.decode_head.conv_seg.weight
    before = weights.detach().clone()
    data.train.pipeline[3].crop_size = data.train.pipeline[7].size = (128, 128)

    with from_mmseg(data.train).shuffle().batch(2).map(to_mmseg).loader(workers=1) as loader:
        loss = MMDataParallel(model).train_step(next(iter(loader)), optimizer)["loss"]
    loss.backward()
    optimizer.step()
    assert loss.item() == pytest.approx(1.4 * np.log(150), rel=0.3)  # by chance, with the auxiliary head's 0.4
    assert not torch.equal(weights, before)

    data.test.pipeline[1].update(img_scale=(512, 128), img_ratios=[0.5, 1.0, 1.5], flip=True)
    dataset = build(data.test, test_mode=True)
    index = int(np.argmin([np.prod(sample.meta.ori_shape) for sample in from_mmseg(data.test)]))
    batch, theirs = from_mmseg(data.test).batch(1)[index], dataset[index]
    with torch.no_grad():  # batch statistics, without which an untrained model says one class everywhere
        model.decode_head.dropout.eval()
        (found,) = model(return_loss=False, **to_mmseg(batch))
        their_pixels = [view[None] for view in theirs["img"]]
        (expected,) = model(their_pixels, [[meta.data] for meta in theirs["img_metas"]], False)
        (with_our_metas,) = model(their_pixels, to_mmseg(batch)["img_metas"], False)
    assert (len(batch.views), found.shape) == (6, batch.original_semantic[0].shape)
    assert len(np.unique(expected)) > 1
    assert np.array_equal(with_our_metas, expected)
    assert (found == expected).mean() > 0.8  # its 150 classes are nearly tied, so one level in a pixel can tip them


@pytest.mark.usefixtures("real_files")
def test_the_stock_config_is_the_recipe():
    source = ss.sources.ade20k("data/ade")
    ours, recipe = (
        p.batch(2)[0] for p in (from_mmseg(stock("datasets/ade20k").data.train), ss.recipes.ade20k_train(source))
    )
    assert torch.equal(ours.images.tensors, recipe.images.tensors)
    assert torch.equal(ours.semantic, recipe.semantic)
