"""On several ranks, Hugging Face's Trainer and mmengine's Runner see each sample once. It saves what they saw."""

import json
import os
import sys

import torch
import transformers
from mmengine.evaluator import BaseMetric
from mmengine.model import BaseModel
from mmengine.runner import Runner
from support import numbered

import streamseg as ss

TRAINED = []


class Trainer(ss.interop.TrainerMixin, transformers.Trainer):
    pass


class Model(torch.nn.Linear):
    def forward(self, numbers, labels):
        TRAINED.extend(numbers.tolist() * self.training)
        loss = numbers.mean() + 0 * super().forward(numbers[:1]).sum()
        return {"loss": loss, "logits": numbers[:, None, None].expand(-1, 1, 1 + int(numbers[0]))}


def inputs(batch):
    labels = [{"boxes": torch.full((number, 4), number)} for number in batch.indices.tolist()]
    return {"numbers": batch.indices.float(), "labels": labels, "is_filler": batch.is_filler}


def seen(result):
    return {
        "numbers": [int(row[0, 0]) for step in result.predictions for row in step],
        "objects": [len(target["boxes"]) for step in result.label_ids for target in step],
    }


class Echo(BaseModel):
    def forward(self, inputs, mode):
        return inputs


class Seen(BaseMetric):
    def process(self, data_batch, data_samples):
        self.results += data_samples

    def compute_metrics(self, results):
        return {"total": sum(map(int, results)), "count": len(results)}


def score(rank):
    os.environ.update(
        RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1"
    )
    torch.distributed.init_process_group("gloo", f"file://{sys.argv[1]}/ranks", rank=rank, world_size=2)
    options = {"use_cpu": True, "report_to": "none", "eval_do_concat_batches": False, "ddp_backend": "gloo"}
    options |= {"max_steps": 4, "save_steps": 3}
    trainer = Trainer(Model(1, 1), transformers.TrainingArguments(sys.argv[1], **options), compute_metrics=seen)
    results = [trainer.evaluate(numbered(count).shard().batch(2).map(inputs)) for count in (5, 7)]
    loader = numbered(7).shard().batch(2).map(lambda batch: {"inputs": batch.keys}).loader(0)
    results.append(Runner(Echo(), sys.argv[1], val_dataloader=loader, val_cfg={}, val_evaluator=[Seen()]).val())
    trainer.train_dataset = numbered(8).shuffle().shard().batch(2).map(inputs)
    trainer.train()
    trainer.train(f"{sys.argv[1]}/checkpoint-3")
    results.append(TRAINED)
    if trainer.is_world_process_zero():
        with open(f"{sys.argv[1]}/results.json", "w") as file:
            json.dump(results, file)
    trainer.end()


torch.multiprocessing.start_processes(score, nprocs=2, start_method="fork")  # the ranks share one import
