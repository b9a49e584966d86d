"""Real ranks, on gloo over loopback, and the examples for trainers."""

import itertools
import json
import re
import runpy
import signal
import subprocess
import sys

import pytest
from programs.pipes import make_pipes
from support import PROJECT, contents, environment, noise, python, sample_contents, save, torchrun

import streamseg as ss

EXAMPLES, PROGRAMS = PROJECT / "examples", PROJECT / "tests/programs"
ON_CPU = {"CUDA_VISIBLE_DEVICES": "", "ACCELERATE_USE_CPU": "true"}


@pytest.fixture
def folders(shapes_folder):
    return shapes_folder / "images", shapes_folder / "labels", 4


def test_ddp_on_three_ranks_ends_and_scores_exactly_as_one(folders):
    printed = python(*torchrun(3), EXAMPLES / "train_ddp.py", *folders, **ON_CPU)
    together, alone = re.search(r"mIoU (\S+) on 3 ranks, (\S+) on one", printed).groups()
    assert together == alone
    assert float(together) > 0.7


def test_killed_on_two_ranks_and_resumed_on_three_equals_an_unbroken_run(shapes_folder, tmp_path):
    def run(world_size, kill_after):
        command = [sys.executable, PROGRAMS / "killed_run.py", shapes_folder, tmp_path, str(kill_after)]
        places = ({"MY_RANK": str(rank), "MY_WORLD_SIZE": str(world_size)} for rank in range(world_size))
        ranks = [subprocess.Popen(command, env=environment(**place)) for place in places]
        try:
            return [rank.wait(200) for rank in ranks]
        finally:
            for rank in ranks:
                rank.kill()

    assert -signal.SIGKILL in run(2, kill_after=2)
    assert len((tmp_path / "seen.jsonl").read_text().splitlines()) == 2
    assert run(3, kill_after=0) == [0, 0, 0]
    seen = [json.loads(line) for line in (tmp_path / "seen.jsonl").read_text().splitlines()]
    unbroken = [[sample_contents(batch) for batch in step] for step in zip(*make_pipes(shapes_folder, 1), strict=False)]
    assert seen == json.loads(json.dumps(unbroken))
    assert sorted(key for step in seen for key, _ in step[0]) == [f"{index:04}" for index in range(23)]


def test_ranks_keep_step_past_bad_files_and_under_dataloader(tmp_path):
    paths = [save(tmp_path / f"{number}.jpg", noise(32, 32, 3)) for number in range(8)]
    paths[2].write_bytes(b"")
    paths[5].write_bytes(paths[5].read_bytes()[:900])
    keys, errors, from_dataloader = json.loads(
        python(*torchrun(2), PROGRAMS / "bad_files.py", tmp_path).splitlines()[-1]
    )
    assert keys == [f"{number}.jpg" for number in (0, 1, 3, 4, 6, 7)]
    assert set(errors) == {str(paths[2]), str(paths[5])}
    assert from_dataloader == list("012345678")


def test_distributed_checkpoint_resumes_on_other_ranks(folders, tmp_path):
    printed = [python(*torchrun(n), EXAMPLES / "distributed_checkpoint.py", folders[0], tmp_path / "c") for n in (2, 3)]
    unbroken = itertools.islice(ss.sources.images(folders[0]).shuffle().repeat().batch(6), 4)
    assert [line.split() for line in "".join(printed).splitlines() if ".jpg" in line] == [b.keys for b in unbroken]


def test_accelerate_loses_no_sample_and_stores_the_state(folders, tmp_path):
    pytest.importorskip("accelerate")
    import torch

    assert "23 samples on 2 ranks" in python(
        *torchrun(2), EXAMPLES / "train_accelerate.py", *folders, tmp_path, **ON_CPU
    )
    assert torch.load(tmp_path / "custom_checkpoint_0.pkl", weights_only=True)["epoch"] == 1


def test_the_lightning_example_runs(folders, tmp_path):
    pytest.importorskip("lightning")
    printed = python(EXAMPLES / "train_lightning.py", *folders, cwd=tmp_path, **ON_CPU)
    assert float(printed.split()[-1]) > 0.7


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")
def test_lightning_resumes_exactly_from_every_step_and_validates_on_everything(folders, tmp_path):
    lightning = pytest.importorskip("lightning")
    example = runpy.run_path(str(EXAMPLES / "train_lightning.py"))

    class Recorder(lightning.Callback):
        def __init__(self):
            self.trained, self.validated = [], []

        def on_train_batch_start(self, trainer, module, batch, index):
            self.trained += contents([batch])

        def on_validation_start(self, trainer, module):
            self.validated.append([])

        def on_validation_batch_start(self, trainer, module, batch, index):
            self.validated[-1] += batch.keys

    def fit(*callbacks, checkpoint=None):
        recorder = Recorder()
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
        trainer = lightning.Trainer(
            max_epochs=3, callbacks=[recorder, *callbacks], enable_checkpointing=bool(callbacks), **quiet
        )
        trainer.fit(example["Segmenter"](4), *example["loaders"](*folders), ckpt_path=checkpoint)
        return recorder

    whole = fit(lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1))
    train = example["loaders"](*folders)[0]
    assert whole.trained == [batch for _ in range(3) for batch in contents(train)]
    assert [len(set(keys)) for keys in whole.validated] == [12, 23, 23, 23]
    for step in range(1, 12):
        assert fit(checkpoint=tmp_path / f"step={step}.ckpt").trained == whole.trained[step:], step


@pytest.mark.filterwarnings("ignore::UserWarning:lightning", "ignore::FutureWarning")
@pytest.mark.parametrize(
    ("shape", "limits"),
    [
        (lambda pipe: pipe.repeat(), {}),
        (lambda pipe: pipe.repeat(), {"limit_train_batches": 7}),
        (lambda pipe: pipe.take(7).decode().filter(bool), {}),
        (lambda pipe: pipe, {"limit_train_batches": 4}),
    ],
    ids=["endless", "endless with a limit", "stream", "epochs cut short"],
)
def test_lightning_resumes_exactly_whether_or_not_it_reads_ahead(shapes, tmp_path, shape, limits):
    lightning = pytest.importorskip("lightning")
    seen = []

    class Recording(runpy.run_path(str(EXAMPLES / "train_lightning.py"))["Segmenter"]):
        def training_step(self, batch):
            seen.append(batch.keys)
            return super().training_step(batch)

    def fit(checkpoint, *callbacks):
        seen.clear()
        options = {"logger": False, "enable_progress_bar": False, "enable_checkpointing": bool(callbacks), **limits}
        loader = shape(shapes.shuffle()).decode().resize(short=8).normalize().batch(2).loader(1)
        trainer = lightning.Trainer(max_steps=7, accelerator="cpu", callbacks=list(callbacks), **options)
        trainer.fit(Recording(4), loader, ckpt_path=checkpoint)
        return list(seen)

    whole = fit(
        None, lightning.pytorch.callbacks.ModelCheckpoint(tmp_path, "{step}", every_n_train_steps=1, save_top_k=-1)
    )
    assert len(set(map(tuple, whole))) == 7
    for step in range(1, 7):
        assert fit(tmp_path / f"step={step}.ckpt") == whole[step:], step
