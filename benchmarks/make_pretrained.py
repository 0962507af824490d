"""Fits the head that comes with the package, and writes it to train/pretrained. Its card there stays as it is."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from arca.train.runs import FINGERPRINTS, METRICS, PHOTO_IDS, Run
from commands import arca
from data import extract, parser

FOLDER = Path(__file__).parents[1] / "train" / "pretrained"

if __name__ == "__main__":
    options = parser(__doc__).parse_args()
    extract(options, "--preset=default")
    with TemporaryDirectory() as scratch:
        arca("fit", options.cache, "--out", scratch, "--device", options.device)
        run = Run(scratch)
        run.record.model_copy(update={"cache": ""}).write(FOLDER)
        for name in (METRICS, PHOTO_IDS, FINGERPRINTS):
            shutil.copyfile(run.path / name, FOLDER / name)
        Run(FOLDER).finish(run.load_model(torch.device("cpu")).half())  # which halves the file
    print(arca("score-splits", FOLDER, options.cache).stdout)
