"""Writing the files of an ONNX export."""

import json
import logging
from pathlib import Path
from typing import Any

import onnx_ir
import torch

from arca.cache import ArcaError
from arca.cache.files import publish
from arca.cache.settings import DetectorSettings, TextSettings, VisionSettings
from arca.cache.tables import COLOURS, REGIONS
from arca.evaluate.onnx.arithmetic import match_openvino
from arca.evaluate.onnx.graphs import AnchorsGraph, HeadGraph, LstmOperator, SpellingGraph, TableGraph
from arca.evaluate.onnx.inlining import inlined
from arca.evaluate.onnx.tracing import save, trace
from arca.extract.detectors.candidates import Candidates
from arca.extract.models import REGISTRIES
from arca.extract.photos.colours import THUMBNAIL
from arca.extract.photos.decoding import DECODED_SIDE
from arca.extract.runtime.collector import without_cycle_collection
from arca.extract.runtime.graphs import ONNX_FILE, ConversionError, graph_of
from arca.extract.runtime.openvino_model import has_bfloat16
from arca.extract.text.vectors import TOKENIZER, EmbeddingTable, load_words
from arca.extract.text.vocabulary import all_words
from arca.extract.text.word_encoder import WordEncoder
from arca.train.data.examples import InputWidths
from arca.train.model.arca.batches import SceneFeatures
from arca.train.model.arca.head import Arca
from arca.train.runs import Run

logger = logging.getLogger(__name__)

# Release 1 of tokenizers has another interface, from which transformers keeps arca too.
REQUIREMENTS = ["numpy>=2.3.2", "onnxruntime>=1.32", "pillow>=11.3", "tokenizers>=0.22.1,<1"]
WORD_BREAKER = "icu4py>=1.2  # only for Chinese, Japanese, Thai and other scripts without spaces"


@without_cycle_collection()
def write_onnx(run: Run, folder: Path) -> None:
    """Write a run's graphs into a folder, with the script that runs them, its settings and its requirements."""
    features, record = run.models(), run.record
    head = run.load_model(torch.device("cpu"))
    assert isinstance(head, Arca)
    detector = _copy_graph(features.detector, folder / "detector.onnx")
    experts = [_copy_graph(each, folder / f"expert_{number}.onnx") for number, each in enumerate(features.experts)]
    logger.info("Tracing the anchors, the words and the head.")
    _write_anchors(features.detector, record.widths, folder)
    _write_words(features.text, folder)
    _write_head(head, features.detector.top_k, folder)
    text = features.text.model_dump(include={"name", "word_vectors", "max_tokens", "spans"}) | {
        "by_dictionary": features.text.by_dictionary,
        "width": record.widths.words,
        "vocabulary": record.vocabulary,
        "trained_on": sorted(all_words(features.detector.classes).union(record.train_phrase_words, record.vocabulary)),
    }
    settings = {
        "decoded_side": max(features.detector.size, DECODED_SIDE),
        "detector": detector | {"classes": features.detector.classes},
        "experts": experts,
        "thumbnail": THUMBNAIL.model_dump(),
        "text": text,
    }
    requirements = [*REQUIREMENTS, *([WORD_BREAKER] if features.text.by_dictionary else [])]
    publish(folder / "settings.json", json.dumps(settings, indent=1))
    publish(folder / "requirements.txt", "".join(f"{line}\n" for line in requirements))
    publish(folder / "predict.py", inlined("arca.evaluate.onnx.script"))


def _copy_graph(model: VisionSettings, path: Path) -> dict[str, Any]:
    """Copy the graph that extraction runs on a CPU, and return what the script needs to know of it."""
    try:
        graph = graph_of(REGISTRIES[type(model)], model)
    except ConversionError as error:
        raise ArcaError(f"{model.name} could not be converted to ONNX ({error}). Use --format run.") from error
    copy = onnx_ir.load(graph.folder / ONNX_FILE)
    match_openvino(copy, has_bfloat16())
    save(copy, path)
    return {"graph": path.stem, **graph.record.framing.model_dump()}


def _write_anchors(detector: DetectorSettings, widths: InputWidths, folder: Path) -> None:
    shape = onnx_ir.load(folder / "detector.onnx").graph.outputs[0].shape
    assert shape
    each_candidate = shape.numpy()[:2]
    proposed = Candidates(
        features=torch.zeros(*each_candidate, widths.anchors),
        boxes_xyxy=torch.zeros(*each_candidate, 4),
        objectness=torch.zeros(each_candidate),
        classes=torch.zeros(each_candidate, dtype=torch.long),
    )[:-1]
    thumbnail = torch.zeros(1, 96, 128, 3, dtype=torch.uint8)
    grids = [torch.zeros(1, channels, 12, 16) for channels in widths.experts]
    example = torch.tensor([[640, 480]]), thumbnail, proposed, grids
    inputs = ["photo_sizes", "thumbnail", *(f"candidate_{name}" for name in Candidates._fields[:-1])]
    inputs += [f"grid_{number}" for number in range(len(grids))]
    any_size = {thumbnail: [1, 2]} | {grid: [2, 3] for grid in grids}
    trace(AnchorsGraph(detector), example, any_size, folder / "anchors.onnx", inputs, _scene_names(len(grids)))


def _write_words(settings: TextSettings, folder: Path) -> None:
    """Trace the source of word vectors, and save the tokenizer as that has set it up."""
    source, pieces = load_words(settings), torch.zeros(1, 3, dtype=torch.long)
    assert isinstance(source, EmbeddingTable | WordEncoder)
    graph = TableGraph(source) if isinstance(source, EmbeddingTable) else SpellingGraph(source)
    trace(graph, (pieces,), {pieces: [1]}, folder / "words.onnx", ["pieces"], ["vector"])
    publish(folder / TOKENIZER, source.pieces.tokenizer.to_str())


def _write_head(head: Arca, anchors: int, folder: Path) -> None:
    head.text.lstm = LstmOperator(head.text.lstm)  # type: ignore[assignment]
    tokens = torch.arange(1, 8)[None]
    phrase = {
        "tokens": tokens,
        "subject_mask": tokens > 0,
        "vectors": torch.zeros(9, head.widths.words),
        "trained_words": torch.zeros(9, dtype=torch.long),
    }
    scenes = SceneFeatures(
        anchors=torch.zeros(1, anchors, head.widths.anchors),
        experts=[torch.zeros(1, anchors, channels) for channels in head.widths.experts],
        colours=torch.zeros(1, anchors, len(REGIONS) * len(COLOURS)),
        objectness=torch.zeros(1, anchors),
        boxes_xyxy=torch.zeros(1, anchors, 4),
        sizes=torch.zeros(1, 2),
        classes=torch.zeros(1, anchors, dtype=torch.long),
    )
    any_size = dict(zip(phrase.values(), [[1], [1], [0], [0]], strict=True))
    inputs = [*phrase, *_scene_names(len(scenes.experts))]
    outputs = ["candidates_xyxy", "probabilities", "classes", "partners"]
    outputs += ["match_scores", "presence"] if head.matcher else []
    trace(HeadGraph(head), (*phrase.values(), scenes), any_size, folder / "head.onnx", inputs, outputs)


def _scene_names(experts: int) -> list[str]:
    """Name the tensors in `SceneFeatures`, which pass from one graph to the next."""
    features = ["anchor_features", *(f"expert_features_{number}" for number in range(experts))]
    return [*features, "colours", "objectness", "boxes_xyxy", "sizes", "anchor_classes"]
