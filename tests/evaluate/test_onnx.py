"""An ONNX export answers as `predict` does, with neither PyTorch nor arca."""

import json
import re
import runpy
import shutil
import subprocess
import sys
import tomllib
from copy import deepcopy
from inspect import get_annotations
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx_ir
import onnxruntime
import pytest
import torch
from PIL import ExifTags, Image
from torch import nn

from arca.cache import ArcaError
from arca.cache.settings import ExampleDetectorSettings
from arca.evaluate import Grounder, export
from arca.evaluate.onnx import folder, inlining, script
from arca.evaluate.onnx.arithmetic import match_openvino
from arca.evaluate.onnx.limits import require_exportable
from arca.evaluate.onnx.tracing import save
from arca.extract import detectors
from arca.extract.presets import choose_preset
from arca.extract.runtime import conversion, devices, graphs, openvino_model
from arca.extract.runtime.collector import without_cycle_collection
from arca.extract.runtime.network import IMAGENET, Normalise
from arca.extract.runtime.quantisation import mark_for_export, round_weights
from arca.extract.text import languages, tokens
from arca.train import fit
from arca.train.recipes import RECIPES
from arca.train.runs import Run
from documented import ROOT
from project import Project, noise_photo
from scenes import SMALL

PHRASES = [
    "dog",
    "The left DOG, by the cup!",
    "the cup and the left cat and a dog",
    "on the right a man in red who is holding two of the dogs",
    "der Hund ist groß",
    "左边的长颈鹿",
    "левая",
]
HAS_BFLOAT16 = openvino_model.has_bfloat16()
NOT_IN_AN_EXPORT = {"arca", "torch", "transformers", "openvino", "pydantic", "regex", "safetensors", "tqdm"}
MODULES = {
    "arca.made_up.script": """
"The script."
from arca.made_up.parts import Pair, first
answer = Pair(first([]), first([2]))
""",
    "arca.made_up.parts": """
from dataclasses import dataclass
from typing import TYPE_CHECKING
if TYPE_CHECKING:
    from torch import Tensor
type Row = list[Tensor]
class Unused: ...
@dataclass
class Pair[Item: (int, Tensor)]:
    left: Item | Row
    right: Tensor
def first[Item: Tensor](items: list[Item], unused: Unused = None) -> Item | None:
    try:
        return items[0]
    except IndexError, KeyError:
        return None
""",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory, models, without_bfloat16):
    """Its DETR has integers in all layers but the first, as a real one has. Between others, OpenVINO may not round."""
    project, detector = Project(tmp_path_factory.mktemp("onnx"), models), str(models["wider-detr"])
    settings = (
        choose_preset("default", detector=detector, size=96, experts=[], words=str(models["bert"])).settings().detector
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(graphs, "_run_converter", convert_here)
        graphs.graph_of(detectors.REGISTRY, settings)
    project.extract(detector=detector)
    return project


@without_cycle_collection()
def convert_here(order, name):
    """Spare the seconds in which a converter's own process would import its libraries."""
    *_, settings, graph_folder = order
    conversion.convert(detectors.REGISTRY.load(settings, torch.device("cpu")), settings, graph_folder)


@pytest.fixture(scope="module")
def without_bfloat16():
    """OpenVINO then computes as ONNX Runtime does, so that every number can be compared. All CPUs fit alike too."""
    with pytest.MonkeyPatch.context() as patch:
        for module in (openvino_model, folder):
            patch.setattr(module, "has_bfloat16", lambda: False)
        patch.setattr(devices, "fastest_dtype", lambda device: torch.float32)
        yield


@pytest.fixture(scope="module")
def exported(project):
    """A run with all the parts of the head, which divides some phrases and finds things, and its export."""
    run = Run(fit(project.cache, out=project.root / "run", settings=SMALL | {"train_words": True}, epochs=1))
    head = run.load_model(torch.device("cpu")).requires_grad_(False)
    head.matcher.of_words.weight.mul_(2)
    head.matcher.of_words.bias[3] += 1.5
    head.matcher.query.bias.add_(0.3)
    head.matcher.class_keys.weight.add_(0.5)
    run.finish(head)
    path = export(run.path, out=project.root / "export", file_format="onnx").rename(project.root / "moved")
    return SimpleNamespace(path=path, original=Grounder(run.path, device="cpu"), grounder=grounder_in(path))


def grounder_in(path):
    return runpy.run_path(path / "predict.py")["Grounder"]()


def assert_alike(found, expected):
    if isinstance(expected, dict):
        assert list(found) == list(expected)
        found, expected = list(found.values()), list(expected.values())
    if isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_alike(*pair)
    elif isinstance(expected, float):  # a score, or else a corner, which may snap to the next eighth of a pixel
        assert found == pytest.approx(expected, abs=2e-3 if expected < 1 else 0.126)
    else:
        assert found == expected


def answers(grounder, photo):
    return [found.to_json(top=5) for found in grounder(photo, PHRASES)]


@pytest.mark.parametrize("size", [(96, 64), (70, 90), (300, 9)])
def test_it_answers_as_predict_does(exported, size):
    photo = noise_photo(7, size)
    assert_alike(answers(exported.grounder, photo), answers(exported.original, photo))


def test_those_phrases_have_conjunctions(exported, monkeypatch):
    divided = answers(exported.grounder, noise_photo(7))
    monkeypatch.setattr("arca.train.model.arca.head.with_parts", lambda whole, *_: whole)
    undivided = answers(exported.original, noise_photo(7))
    is_changed = [
        abs(one["presence"] - other["presence"]) > 5e-3 for one, other in zip(divided, undivided, strict=True)
    ]
    assert any(is_changed)
    assert not all(is_changed)
    assert any(len(each["matches"]) > 1 for each in divided)


@pytest.mark.parametrize(("mode", "name"), [("RGB", "a.jpg"), ("CMYK", "a.jpg"), ("LA", "a.png"), ("I;16", "a.png")])
def test_it_decodes_as_predict_does(exported, tmp_path, mode, name):
    photo, exif = noise_photo(3), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    photo = Image.fromarray(np.uint16(photo)[..., 0] * 16) if mode == "I;16" else photo.convert(mode)
    if mode == "LA":
        photo.putalpha(noise_photo(4).convert("L"))
    photo.save(tmp_path / name, exif=exif)
    assert_alike(answers(exported.grounder, tmp_path / name), answers(exported.original, tmp_path / name))


def run_script(export, *arguments):
    """Run predict.py where importing anything beyond its requirements fails."""
    blocked = [*NOT_IN_AN_EXPORT, "pi_heif", "icu4py", "pycocotools"]
    start = f"import runpy, sys; sys.modules.update(dict.fromkeys({blocked})); sys.argv.pop(0); "
    command = [sys.executable, "-I", "-c", start + "runpy.run_path(sys.argv[0], run_name='__main__')"]
    return subprocess.run([*command, export / "predict.py", *arguments], capture_output=True, text=True)


def test_the_script_prints_predicts_json_with_its_requirements_alone(exported, project):
    printed = run_script(exported.path, project.photos / "0.png", *PHRASES, "--top=5")
    assert not printed.stderr
    assert_alike(json.loads(printed.stdout), answers(exported.original, project.photos / "0.png"))
    required = re.findall(r"(?m)^\w+", (exported.path / "requirements.txt").read_text())
    assert required == ["numpy", "onnxruntime", "pillow", "tokenizers"]
    assert not any(str(project.root).encode() in file.read_bytes() for file in exported.path.glob("*.*"))


def test_the_requirements_have_arcas_own_minimums():
    package = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    required = {re.split("[, ]", line)[0] for line in [*folder.REQUIREMENTS, folder.WORD_BREAKER]}
    assert required <= {*package["dependencies"], *package["optional-dependencies"]["onnx"]}


def test_a_tokenizers_with_another_interface_is_named(exported, monkeypatch):
    monkeypatch.setattr("tokenizers.__version__", "1.0.1")
    with pytest.raises(Exception, match=r"tokenizers 1\.0\.1 is too new"):
        grounder_in(exported.path)


def test_the_script_names_a_file_that_is_no_photo(exported, project):
    printed = run_script(exported.path, project.annotations, "dog")
    assert (printed.returncode, printed.stdout) == (1, "")
    assert printed.stderr.startswith(f"Error: {project.annotations}: not in an image format that Pillow reads.")


def test_bad_phrases_and_a_damaged_export_are_named(exported, tmp_path):
    with pytest.raises(Exception, match="The phrase '!' has no word"):
        exported.grounder(noise_photo(0), "!")
    copy = shutil.copytree(exported.path, tmp_path / "copy")
    for name in ("tokenizer.json", "head.onnx.data", "settings.json"):
        (copy / name).write_bytes((copy / name).read_bytes()[:50])
        with pytest.raises(Exception, match=name.partition(".")[0]) as caught:
            grounder_in(copy)
        assert caught.typename == "ArcaError"


def test_a_multilingual_run_without_relations_or_a_matcher(exported, models, tmp_path, monkeypatch):
    def copy_anchors(detector, widths, path):  # they are the same, and take seconds to trace
        for file in exported.path.glob("anchors.*"):
            shutil.copy(file, path)

    monkeypatch.setattr(folder, "_write_anchors", copy_anchors)
    cache = Project(tmp_path, models).extract_multilingual(detector=str(models["wider-detr"]))
    run = fit(cache, out=tmp_path / "run", recipe="quick", settings={"matches": False, "order_cue": False}, epochs=1)
    path = export(run, out=tmp_path / "export", file_format="onnx")
    assert_alike(answers(grounder_in(path), noise_photo(7)), answers(Grounder(run, device="cpu"), noise_photo(7)))
    assert "icu4py" in (path / "requirements.txt").read_text()


class ResNet(nn.Module):
    """Each kind of layer that DETR's has."""

    def __init__(self):
        super().__init__()
        self.first = nn.Sequential(Normalise(*IMAGENET), nn.Conv2d(3, 16, 7, 2, 3), nn.ReLU(), nn.MaxPool2d(3, 2, 1))
        self.strided = nn.Sequential(nn.Conv2d(16, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 1))
        self.dilated = nn.Sequential(nn.Conv2d(32, 16, 3, 1, 2, 2), nn.ReLU(), nn.Conv2d(16, 32, 1))
        self.shortcut, self.last = nn.Conv2d(16, 32, 1, 2), nn.Conv2d(32, 8, 1)
        self.relus = nn.ModuleList([nn.ReLU(), nn.ReLU()])

    def forward(self, pixels):
        maps = self.first(pixels)
        maps = self.relus[0](self.strided(maps) + self.shortcut(maps))
        return self.last(self.relus[1](self.dilated(maps) + maps))


@pytest.fixture(scope="module")
def integer_layer(tmp_path_factory):
    torch.manual_seed(0)
    layer, tokens = nn.Sequential(nn.Linear(320, 320)).eval().requires_grad_(False), torch.randn(1, 4, 320)
    round_weights(layer)
    unrounded, path = layer(tokens).numpy(), tmp_path_factory.mktemp("layer") / "layer.onnx"
    mark_for_export(layer, [], lambda: None)
    proto = torch.onnx.export(layer, (tokens,), output_names=["products"], optimize=False).model_proto
    path.write_bytes(proto.SerializeToString())
    (in_openvino,) = openvino_model.run_in_float32(path, (tokens.numpy(),))
    return SimpleNamespace(proto=proto, path=path, tokens=tokens.numpy(), unrounded=unrounded, in_openvino=in_openvino)


def test_a_resnet_gives_the_bytes_that_openvino_gives(tmp_path):
    torch.manual_seed(0)
    resnet, pixels = ResNet().eval().requires_grad_(False), torch.randint(256, (1, 767, 1024, 3), dtype=torch.uint8)
    mark_for_export(resnet, [], lambda: resnet(pixels))
    model = torch.onnx.export(resnet, (pixels,), dynamic_shapes=[{1: "height", 2: "width"}], optimize=False).model
    onnx_ir.save(model, tmp_path / "resnet.onnx")
    precision = openvino_model.MIXED if HAS_BFLOAT16 else "f32"
    compiled = openvino_model.CORE.compile_model(
        openvino_model._read(tmp_path / "resnet.onnx", precision), "CPU", {"INFERENCE_PRECISION_HINT": precision}
    )
    expected = compiled([pixels.numpy()])[0]

    def cells_that_differ():
        session = onnxruntime.InferenceSession(onnx_ir.to_proto(model).SerializeToString())
        differences = np.abs(session.run(None, {"pixels": pixels.numpy()})[0] - expected)
        return np.count_nonzero(differences.max(1) > 1e-5 * np.abs(expected).max())

    assert cells_that_differ() > (1000 if HAS_BFLOAT16 else 100)
    match_openvino(model, HAS_BFLOAT16)
    assert cells_that_differ() == 0


@pytest.mark.parametrize("in_bfloat16", [False, True])
def test_tokens_are_rounded_only_where_openvino_would_round_them_alike(integer_layer, in_bfloat16):
    model = onnx_ir.from_proto(deepcopy(integer_layer.proto))
    match_openvino(model, in_bfloat16)
    save(model, integer_layer.path)
    found = script.Graph(integer_layer.path, threads=1)(integer_layer.tokens)["products"]
    assert np.abs(integer_layer.unrounded - integer_layer.in_openvino).max() > 5e-3
    np.testing.assert_allclose(found, integer_layer.unrounded if in_bfloat16 else integer_layer.in_openvino, atol=1e-5)


def test_a_script_takes_only_what_runs_from_modules_in_the_newest_syntax(monkeypatch):
    monkeypatch.setattr(inlining, "_source_of", MODULES.get)
    source = inlining.inlined("arca.made_up.script")
    namespace = {}
    exec(source, namespace)
    assert namespace["answer"] == namespace["Pair"](None, 2)
    assert "torch" not in source
    assert "class Unused" not in source
    assert get_annotations(namespace["first"])["unused"] is Any


@pytest.mark.parametrize("pattern", [tokens.WORD, tokens.LETTERS, tokens.UNSPACED, languages.NOT_LATIN])
def test_a_spelled_out_pattern_matches_the_same_characters(pattern):
    text = "".join(map(chr, [*range(0x3400), *range(0x3400, sys.maxunicode, 37)]))
    assert re.findall(inlining._spelled_out(pattern), text) == pattern.findall(text)


def changed(run, **changes):
    record = run.record.model_copy(update=changes)
    return SimpleNamespace(path=run.path, record=record, models=lambda: record.features)


def test_each_part_that_cannot_be_exported_is_named(exported, project):
    run = Run(project.root / "run")
    features, extension = run.record.features, SimpleNamespace(file="context.py", changes_the_head=True)
    others = {
        "detector": features.detector.model_copy(update={"name": "owlv2", "family": "owlv2"}),
        "experts": (features.experts[0].model_copy(update={"name": "clip", "family": "clip"}),),
        "text": features.text.model_copy(update={"name": "a.txt", "family": "glove", "spans": "en_core_web_sm-3.8"}),
    }
    unfit = changed(run, recipe=RECIPES["plaed"], extension=extension, features=features.model_copy(update=others))
    with pytest.raises(ArcaError, match="Use --format run") as caught:
        require_exportable(unfit, masks=True)
    assert str(caught.value).split("\n  ")[1:] == [
        "PLAED",
        "the extension context.py",
        "the detector owlv2",
        "the expert clip",
        "the word vectors a.txt",
        "the parser en_core_web_sm-3.8",
        "masks",
    ]
    learned = ExampleDetectorSettings.model_construct(**dict(features.detector))
    with pytest.raises(ArcaError, match="--examples"):
        require_exportable(changed(run, features=features.model_copy(update={"detector": learned})), masks=False)
    require_exportable(changed(run, extension=SimpleNamespace(changes_the_head=False)), masks=False)


def test_a_refusal_leaves_nothing_behind(arca, exported, project, tmp_path):
    result = arca("export", project.root / "run", "--out", tmp_path / "new" / "export", "--format", "onnx", "--masks")
    assert result.exit_code == 1
    assert result.stderr.endswith("cannot hold:\n  masks\n")
    with pytest.raises(ArcaError, match="Did you mean 'onnx'"):
        export(project.root / "run", out=tmp_path / "export", file_format="onxx")
    assert not any(tmp_path.iterdir())
