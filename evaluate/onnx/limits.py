"""Which runs can be exported as ONNX."""

from collections.abc import Iterator

from arca.cache.errors import ArcaError, listing
from arca.cache.settings import ExampleDetectorSettings
from arca.extract import detectors
from arca.extract.sources import PREPROCESSOR, read_preprocessing
from arca.extract.text import vectors
from arca.extract.text.spans import RULES, WHOLE
from arca.train.recipes import ArcaRecipe
from arca.train.runs import Run

EXPERT_FAMILIES = ("dinov2", "dinov2_with_registers")


def require_exportable(run: Run, masks: bool) -> None:
    """Refuse a run that has a part which ONNX cannot hold, and name all such parts. It loads no model."""
    if parts := [*_unexportable(run), *(["masks"] if masks else [])]:
        raise ArcaError(
            f"{run.path} cannot be exported as ONNX. Use --format run, or extract with the default, fine or "
            f"multilingual preset and fit the default or quick recipe. An ONNX export cannot hold:{listing(parts)}"
        )


def _unexportable(run: Run) -> Iterator[str]:
    record, features = run.record, run.models()
    detector, text = features.detector, features.text
    if not isinstance(record.recipe, ArcaRecipe):
        yield "PLAED"
    if record.extension and record.extension.changes_the_head:
        yield f"the extension {record.extension.file}"
    if isinstance(detector, ExampleDetectorSettings):
        yield "a detector that was learned from --examples"
    elif detector.family != "detr":
        yield f"the detector {detector.name}"
    elif not detectors.is_padded(read_preprocessing(detectors.REGISTRY.fetch(detector.source, PREPROCESSOR))):
        yield f"the detector {detector.name}, which was trained on squeezed photos"
    yield from (f"the expert {expert.name}" for expert in features.experts if expert.family not in EXPERT_FAMILIES)
    if vectors.REGISTRY.families.get(text.family) != vectors.TABLE:
        yield f"the word vectors {text.name}"
    if text.spans not in (RULES, WHOLE):
        yield f"the parser {text.spans}"
