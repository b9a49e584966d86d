"""Score the pretrained DETR on COCO files, through streamseg and through its own processor; then fine-tune a step.

python examples/detr.py IMAGES ANNOTATIONS [COUNT]    (needs transformers and timm, and downloads the model)
"""

import sys

import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, DetrForObjectDetection

import streamseg as ss

MODEL = "facebook/detr-resnet-50"


def with_streamseg(model, source):
    results = []
    for batch in ss.recipes.detr_test(source).batch(1).loader(device=model.device):
        inputs = ss.interop.to_huggingface(batch, task="detection")
        output = model(pixel_values=inputs["pixel_values"], pixel_mask=inputs["pixel_mask"])
        scores, labels = output.logits.softmax(-1)[..., :-1].max(-1)
        boxes = batch.restore_boxes(output.pred_boxes, format="cxcywh", relative_to="image")
        results += ss.interop.to_coco_results(batch, labels=labels, scores=scores, boxes=boxes)
    return results


def with_its_processor(model, source):
    processor, results = AutoImageProcessor.from_pretrained(MODEL), []
    for sample in source:
        image = Image.open(sample.path).convert("RGB")
        output = model(**processor(images=image, return_tensors="pt").to(model.device))
        (found,) = processor.post_process_object_detection(output, threshold=0, target_sizes=[image.size[::-1]])
        columns = (found[name].tolist() for name in ("labels", "scores", "boxes"))
        for label, score, (left, top, right, bottom) in zip(*columns, strict=True):
            box = [left, top, right - left, bottom - top]
            results.append({"image_id": sample.meta.image_id, "category_id": label, "score": score, "bbox": box})
    return results


def box_map(truth, results):
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = sorted({result["image_id"] for result in results})
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return evaluation.stats[0]


def fine_tune_one_step(model, source):
    # The published weights predict boxes as fractions of the unpadded image.
    train = ss.recipes.detr_train(source.shuffle().group_by_aspect()).batch(2)
    train = train.map(lambda batch: ss.interop.to_huggingface(batch, task="detection", relative_to="image"))
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5)
    loss = model.train()(**next(iter(train.loader(device=model.device)))).loss
    loss.backward()
    optimizer.step()
    return loss.item()


def main(images, annotations, count=sys.maxsize):
    source, truth = ss.sources.coco(images, annotations).take(int(count)), COCO(annotations)
    model = DetrForObjectDetection.from_pretrained(MODEL).to("cuda" if torch.cuda.is_available() else "cpu").eval()
    with torch.no_grad():
        ours, theirs = (box_map(truth, predict(model, source)) for predict in (with_streamseg, with_its_processor))
    print(f"box mAP {ours:.4f} with streamseg, {theirs:.4f} with the model's own processor")
    print(f"loss of one fine-tuning step {fine_tune_one_step(model, source):.3f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
