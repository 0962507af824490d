"""Fine-tuning at the paper's sizes, on a few real photos: can it memorise them, and do both backbones move?"""

import json
import tempfile
from pathlib import Path

import torch

from arca.train.model.plaed.backbones import Backbones
from arca.train.runs import Run
from commands import arca
from data import extract, parser, rows_of, write_rows

PHOTOS, REPEATS, CPU = 2, 20, torch.device("cpu")

if __name__ == "__main__":
    arguments = parser(__doc__)
    arguments.add_argument("--epochs", default=6)
    options = arguments.parse_args()
    extract(options)
    device, by_photo = f"--device={options.device}", {}
    for row in rows_of(options.cache, "train"):
        by_photo.setdefault(row["image"], {}).setdefault(tuple(row["bbox"]), row)
    rows = [row for boxes in [each for each in by_photo.values() if len(each) == 2][:PHOTOS] for row in boxes.values()]
    with tempfile.TemporaryDirectory() as scratch:
        file, cache, run = (Path(scratch, name) for name in ("rows.jsonl", "cache", "run"))
        images = f"--images={options.images}"
        write_rows(file, rows * REPEATS)  # fewer, longer epochs save checkpoints
        arca("extract-features", file, images, "--out", cache, "--preset=plaed", device)
        flags = (
            "--recipe=plaed-paper",
            "--set=augment=false",
            "--set=dropout=0",
            "--set=batch_size=4",
            "--epochs",
            options.epochs,
        )
        fit = arca("fit", cache, "--out", run, images, device, *flags)
        scores = arca("score-splits", run, "--split=train", "--json", device).json()["splits"]["train"]
        record, after = Run(run).record, Run(run).load_model(CPU).backbones.state_dict()
    before, moved = Backbones(record.features, record.recipe, CPU), {}
    for name, weights in before.named_parameters():
        moved.setdefault(name.partition(".")[0], []).append(not torch.equal(weights, after[name]))
    figures = {"phrases": len(rows), "accuracy": scores["accuracy"], "mean_iou": scores["mean_iou"]}
    figures |= {f"{name}_tensors_moved": f"{sum(each)} of {len(each)}" for name, each in moved.items()}
    print(
        json.dumps(figures | {"parameters": record.parameters, "seconds": round(fit.seconds), "peak_gb": fit.peak_gb})
    )
