"""Hugging Face's Trainer, mmengine's Runner and Lightning's precisions, on our loaders."""

import json
import runpy
from functools import partial

import numpy as np
import pytest
import torch
from support import PROJECT, noise, numbered, one, python

import streamseg as ss

QUIET = {"use_cpu": True, "report_to": "none", "disable_tqdm": True, "dataloader_pin_memory": False}


@pytest.fixture
def transformers():
    pytest.importorskip("accelerate")
    return pytest.importorskip("transformers")


@pytest.fixture
def folders(shapes_folder):
    return shapes_folder / "images", shapes_folder / "labels", 4


class Recorder(torch.nn.Linear):
    """Its loss is the mean of the samples' numbers."""

    def __init__(self):
        super().__init__(1, 1)
        self.seen = []

    def forward(self, labels):
        self.seen.append(labels.tolist())
        return {"loss": labels.float().mean() + 0 * self.weight.sum(), "logits": labels * 2}


def as_inputs(batch):
    return {"labels": batch.indices, "is_filler": batch.is_filler}


@pytest.fixture
def trainer(transformers, tmp_path):
    class Trainer(ss.interop.TrainerMixin, transformers.Trainer):
        pass

    def make(data=None, kind=Trainer, compute_metrics=None, **options):
        arguments = transformers.TrainingArguments(str(tmp_path), **QUIET | {"save_steps": 1} | options)
        return kind(Recorder(), arguments, train_dataset=data, compute_metrics=compute_metrics)

    return make


def trained(trainer, step=0):
    trainer.train(f"{trainer.args.output_dir}/checkpoint-{step}" if step else None)
    return trainer.model.seen


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        (lambda pipe: pipe, {}),
        (lambda pipe: pipe, {"gradient_accumulation_steps": 2, "restore_callback_states_from_checkpoint": True}),
        (lambda pipe: pipe.repeat(), {}),
        (lambda pipe: pipe.decode().filter(bool), {}),
    ],
    ids=["epochs", "accumulated", "endless", "stream"],
)
def test_the_trainer_resumes_exactly_from_every_step(trainer, shapes, shape, options):
    pipe = shape(shapes.take(5).shuffle()).batch(2).map(as_inputs)
    whole = trained(trainer(pipe, max_steps=6, **options))
    loader = pipe.loader(0)
    plain = (inputs["labels"].tolist() for _ in range(3) for inputs in loader)
    assert whole == [next(plain) for _ in whole]
    for step, done in enumerate([2, 3, 5, 6, 8] if options else range(1, 6), 1):
        assert trained(trainer(pipe.loader(0), max_steps=6, **options), step) == whole[done:], step


def test_a_resume_that_cannot_be_exact_is_refused(trainer):
    def pipe(source, size=2):
        return source.batch(size).map(as_inputs)

    trained(trainer(pipe(numbered(8).shuffle()), max_steps=1))
    with pytest.raises(ValueError, match="had 4 updates and has 2 now"):
        trained(trainer(pipe(numbered(8).shuffle(), 4), max_steps=2), 1)
    with pytest.raises(ValueError, match="another seed"):
        trained(trainer(pipe(numbered(8).seed(1).shuffle()), max_steps=2), 1)
    stream = pipe(ss.sources.stream(lambda: iter(numbered(8))))
    trained(trainer(stream, max_steps=1))
    with pytest.raises(ValueError, match=r"this stream cannot resume.*ignore_data_skip"):
        trained(trainer(stream, max_steps=2), 1)
    assert trained(trainer(stream, max_steps=2, ignore_data_skip=True), 1) == [[0, 1]]
    with pytest.raises(TypeError, match=r"gives a Batch.*to_huggingface"):
        trained(trainer(numbered(8).batch(2)))


def test_other_data_sets_go_the_trainers_own_way(trainer):
    options = {"max_steps": 2, "per_device_train_batch_size": 2}
    rows = [{"labels": number} for number in range(4)]
    whole = trained(trainer(rows, **options))
    assert trained(trainer(rows, **options), 1) == whole[1:]
    assert trainer().evaluate(rows)["eval_loss"] == 1.5


@pytest.mark.parametrize("in_dataloader", [True, False])
def test_a_plain_trainer_resumes_in_the_right_epoch(trainer, transformers, in_dataloader):
    class Direct(transformers.Trainer):
        def get_train_dataloader(self):
            return self.train_dataset.batch(2).map(lambda batch: {"labels": batch.indices})

    pipe = numbered(6).shuffle()
    data = pipe.map(lambda sample: {"labels": sample.index}) if in_dataloader else pipe
    kind, step = (transformers.Trainer, 4) if in_dataloader else (Direct, 3)
    make = partial(trainer, data, kind, max_steps=6, per_device_train_batch_size=2)
    whole = trained(make())
    assert whole == [batch.indices.tolist() for epoch in (0, 1) for batch in pipe.at_epoch(epoch).batch(2)]
    assert trained(make(), step) == whole[step:]
    if in_dataloader:
        with pytest.raises(ValueError, match=r"another order.*TrainerMixin"):
            trained(make(dataloader_num_workers=1), step)
        with pytest.raises(ValueError, match=r"a second time.*TrainerMixin"):
            trained(trainer(data.shard(0, 2), kind))


def test_evaluation_weighs_the_loss_by_real_samples(trainer):
    pipe = numbered(11).shard(1, 2).batch(3).map(as_inputs)  # 3, 4, 5 and then 9, 10 and a filler
    result = trainer().predict(pipe)
    assert (result.label_ids.tolist(), result.predictions.tolist()) == ([3, 4, 5, 9, 10], [6, 8, 10, 18, 20])
    assert result.metrics["test_loss"] == pytest.approx(31 / 5)
    steps = []

    def add_up(step, compute_result):
        steps.append((step.label_ids.tolist(), compute_result))
        return {"steps": len(steps)}

    assert trainer(compute_metrics=add_up, batch_eval_metrics=True).evaluate({"a": pipe})["eval_a_steps"] == 2
    assert steps == [([3, 4, 5], False), ([9, 10], True)]


def test_detrs_lists_of_targets_are_scored_without_fillers(transformers, tmp_path):
    class Trainer(ss.interop.TrainerMixin, transformers.Trainer):
        pass

    backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4, out_indices=[4])
    sizes = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 3, "encoder_ffn_dim": 8, "decoder_ffn_dim": 8}
    config = transformers.DetrConfig(backbone_config=backbone, auxiliary_loss=True, num_queries=5, **sizes)
    samples = [ss.Sample(image=noise(32, 32, 3, seed=n), instances=ss.Instances([[n, 1, 9, 9]], [1])) for n in range(3)]
    arguments = transformers.TrainingArguments(str(tmp_path), eval_do_concat_batches=False, **QUIET)
    trainer = Trainer(transformers.DetrForObjectDetection(config), arguments)
    source, pack = ss.sources.samples(samples).normalize(), partial(ss.interop.to_huggingface, task="detection")
    filled, alone = (trainer.predict(p.batch(2).map(pack)) for p in (source.shard(1, 2), source.shard(2, 3)))
    assert filled.metrics["test_loss"] == pytest.approx(alone.metrics["test_loss"])
    ((target,),), ((_, logits, _, layers, *_),) = filled.label_ids, filled.predictions
    assert (target["boxes"][0, 2], logits.shape) == (7 / 32, (1, 5, 3))
    assert [layer["logits"].shape for layer in layers] == [(1, 5, 3)] * 2


@pytest.mark.xdist_group("shared_memory")
def test_on_two_ranks_each_sample_is_scored_once_and_training_resumes(transformers, tmp_path):
    pytest.importorskip("mmengine")
    python(PROJECT / "tests/programs/trainer_ranks.py", tmp_path, CUDA_VISIBLE_DEVICES="")
    *theirs, runners, trained_on = json.loads((tmp_path / "results.json").read_text())
    for count, result in zip((5, 7), theirs, strict=True):
        assert result["eval_numbers"] == result["eval_objects"] == list(range(count))
        assert result["eval_loss"] == pytest.approx((count - 1) / 2)
    assert runners == {"total": 21, "count": 7}
    own = numbered(8).shuffle().shard(0, 2).batch(2)
    whole = [number for epoch in (0, 1) for batch in own.at_epoch(epoch) for number in batch.indices.tolist()]
    assert trained_on == whole + whole[6:]


def test_the_segformer_example_learns_and_resumes_to_the_same_weights(transformers, folders, tmp_path):
    make = runpy.run_path(str(PROJECT / "examples/train_huggingface.py"))["make_trainer"]
    whole, checkpoint = make(*folders, str(tmp_path), **QUIET), str(tmp_path / "checkpoint-16")
    whole.train()
    resumed = make(*folders, str(tmp_path), checkpoint, **QUIET)
    resumed.train(checkpoint)
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict(), rtol=0, atol=0)
    scores = resumed.evaluate()
    assert scores["eval_images"] == 23
    assert scores["eval_accuracy"] > 0.7


@pytest.mark.parametrize("by_epoch", [True, False])
def test_the_runner_trains_validates_and_resumes(folders, tmp_path, monkeypatch, by_epoch):
    mmengine = pytest.importorskip("mmengine.runner.runner")
    monkeypatch.setattr(mmengine, "collect_env", dict)  # it starts compilers, only to log their versions
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    example = runpy.run_path(str(PROJECT / "examples/train_mmengine.py"))
    train, validation = example["pipes"](*folders)
    if not by_epoch:
        source = ss.sources.segmentation(*folders[:2], num_classes=4).shuffle().repeat().decode()
        train = source.resize(height=32, width=32).normalize().batch(4).map(partial(ss.interop.to_mmseg, version="1.x"))

    def run(**options):
        saving = {"type": "CheckpointHook", "by_epoch": by_epoch, "interval": 2 if by_epoch else 10}
        options |= {"default_hooks": {"checkpoint": saving}, "log_processor": {"by_epoch": by_epoch}}
        options |= {} if by_epoch else {"train_cfg": {"by_epoch": False, "max_iters": 18}}
        options["param_scheduler"] = {"type": "StepLR", "step_size": 2, "end": 3, "convert_to_iter_based": True}
        runner = example["make_runner"](train, validation, 4, tmp_path, log_level="ERROR", **options)
        return runner.train().state_dict(), runner.optim_wrapper.get_lr()["lr"][0], runner.val()

    whole, rate, scores = run()
    assert rate == pytest.approx(0.005)  # two rounds of six steps have passed
    assert (scores["pixels/images"], scores["pixels/accuracy"] > 0.7) == (23, True)
    resumed, *_ = run(load_from=str(tmp_path / ("epoch_2.pth" if by_epoch else "iter_10.pth")))
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def given_by_lightning(pipe, precision):
    lightning, given = pytest.importorskip("lightning"), []

    class Module(lightning.LightningModule):
        def validation_step(self, batch):
            given.append(batch)

    quiet = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    lightning.Trainer(precision=precision, **quiet).validate(Module(), pipe.loader(0), verbose=False)
    return given[0]


@pytest.mark.parametrize("on_device", [False, True])
@pytest.mark.parametrize(("precision", "dtype"), [("bf16-true", torch.bfloat16), ("16-true", torch.float16)])
def test_lightnings_half_precision_reaches_images_and_spares_boxes(precision, dtype, on_device):
    fields = {"semantic": noise(4, 300, high=3), "instances": ss.Instances([[0.3, 0, 299.1, 3]], [1])}
    source = one(image=noise(4, 300, 3), extras={"depth": ss.Dense(noise(4, 300, dtype=np.float32))}, **fields)
    pipe = source.flip().normalize().batch(1, stride=8, normalize_on_device=on_device)
    cast, plain = given_by_lightning(pipe, precision), pipe[0]
    ours = cast.images.tensors, cast.extras["depth"], cast.images.mask, cast.semantic, cast.instances[0].boxes
    floats = plain.images.tensors.to(dtype), plain.extras["depth"].to(dtype)
    torch.testing.assert_close(
        ours, (*floats, plain.images.mask, plain.semantic, plain.instances[0].boxes), rtol=0, atol=0
    )
    assert cast.meta == plain.meta
    assert torch.equal(cast.restore_dense(cast.semantic)[0], cast.original_semantic[0])


def test_lightnings_half_precision_reaches_views_and_voxels():
    views = one(image=noise(4, 4, 3)).views(*[lambda view: view.normalize()] * 2).batch(1)
    assert [view.images.tensors.dtype for view in given_by_lightning(views, "bf16-true").views] == [torch.bfloat16] * 2
    cloud = one(points=np.array([[50.3, 1, 1, 0.5]], np.float32))
    pipe = cloud.voxelize(
        voxel_size=(0.1, 1, 1), point_cloud_range=(0, 0, 0, 70, 4, 4), max_num_points=2, max_voxels=2
    ).batch(1)
    cast = given_by_lightning(pipe, "bf16-true")
    assert cast.points.features.dtype == cast.voxels.mean().dtype == torch.bfloat16
    assert torch.equal(cast.voxels.centers(), pipe[0].voxels.centers())
