"""Checks against outside references: other YOLOv3 implementations, real annotation files, and MAttNet's head nouns."""

import argparse
import json
import runpy
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from arca.extract import detectors
from arca.extract.detectors.yolov3 import STRIDES
from arca.extract.runtime.unpickling import load_tensors
from arca.extract.text.spans import SubjectFinder, describe_spans
from arca.extract.text.tokens import split_words
from commands import arca, run

SAMPLES = ["minigpt4/refcoco_val.json", "refclip_simrec/refcoco.json", "transvg", "referit_berkeley"]


def yolo_errors(folder, scratch):
    """For each expected array, the largest difference as a share of its largest value."""
    run(sys.executable, folder / "seeded.py", scratch)
    pixels = torch.from_numpy(runpy.run_path(str(folder / "seeded.py"))["network_input"]())
    for layout, file in [("darknet", "yolov3.weights"), ("refclip", "yolov3_coco.pth")]:
        settings = detectors.describe_detector("yolov3", scratch / file, None, 17, None)
        maps, outputs = detectors.REGISTRY.load(settings, torch.device("cpu")).scales(pixels)
        for name, expected in np.load(folder / f"{layout}-expected.npz").items():
            scale = STRIDES.index(int(name.partition("stride")[2]))
            found = (maps[scale][0, :8] if name.startswith("features") else outputs[scale][0]).numpy()
            if layout == "darknet":
                found = found[..., :5] / [*[settings.size] * 4, 1]
            yield f"{layout} {name}", float(np.abs(found - expected).max() / np.abs(expected).max())


def head_nouns_found(path):
    pairs = [(tuple(split_words(text)), dict(parse)["r1"][0]) for *_, text, parse in load_tensors(path)]
    phrases, nouns = zip(*((words, noun) for words, noun in pairs if noun in words), strict=True)
    for method in ("rules", "parser", "whole"):
        spans = SubjectFinder(describe_spans(method))(phrases)
        subjects = [words[start:end] for words, (start, end) in zip(phrases, spans, strict=True)]
        found = np.mean([noun in subject for noun, subject in zip(nouns, subjects, strict=True)])
        words = np.mean([len(subject) for subject in subjects])
        yield method, {"rows": len(nouns), "percent": round(100 * found, 1), "mean_words": round(words, 2)}


if __name__ == "__main__":
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("material", type=Path, help="the folder that holds yolov3/ and formats/")
    material = arguments.parse_args().material
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps({"yolov3": dict(yolo_errors(material / "yolov3", Path(scratch)))}))
    print(json.dumps({"spans": dict(head_nouns_found(material / "formats/transvg/my_test_split.pth"))}))
    for sample in SAMPLES:
        print(json.dumps({sample: arca("inspect", material / "formats" / sample, "--json").json()["splits"]}))
