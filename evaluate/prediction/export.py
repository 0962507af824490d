"""The `export` command, which writes a run together with its frozen models, to predict with no network."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from arca.cache import ArcaError
from arca.cache.errors import unknown
from arca.cache.files import PARTIAL, PathLike, local_path, publish
from arca.cache.settings import ModelSettings
from arca.evaluate.onnx.limits import require_exportable
from arca.evaluate.prediction.outlining import SEGMENTER_FILE, segmenter_of
from arca.extract.models import REGISTRIES, naming_all_missing
from arca.extract.sources import CONFIG, hub_backbone, read_json
from arca.extract.text.spans import RULES, WHOLE, find_parser
from arca.train.records import WITHIN_RUN
from arca.train.runs import FINGERPRINTS, METRICS, PHOTO_IDS, WEIGHTS, Run

FORMATS = ("run", "onnx")
PARSER_FOLDER = "models/parser"


def export(run: PathLike, *, out: PathLike, file_format: str = "run", masks: bool = False) -> Path:
    """Write all that a run needs to predict into the folder `out`, which then works wherever it is moved.

    The format "run" is a copy of the run with its frozen models. With `masks`, or if the run is an export that has it,
    the segmenter is copied too. The format "onnx" is graphs with a predict.py, which needs neither PyTorch nor arca.
    """
    if file_format not in FORMATS:
        raise unknown("export format", file_format, FORMATS)
    loaded_run = Run(run)
    out = local_path(out)
    loaded_run.weights()  # Reading these two refuses a run that is unfinished or damaged.
    loaded_run.train_photos()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ArcaError(f"{out} exists. Choose a new or empty folder for --out.")
    if file_format == "onnx":
        require_exportable(loaded_run, masks)
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    models = loaded_run.models()
    with TemporaryDirectory(PARTIAL, ".export-", out.resolve().parent) as scratch, naming_all_missing(models):
        folder = Path(scratch, file_format)
        folder.mkdir()
        if file_format == "onnx":
            from arca.evaluate.onnx.folder import write_onnx  # the exporter takes seconds to load

            write_onnx(loaded_run, folder)
        else:
            _copy_run(loaded_run, folder, masks)
        folder.replace(out.resolve())
    return out


def _copy_run(run: Run, folder: Path, masks: bool) -> None:
    for name in (WEIGHTS, METRICS, PHOTO_IDS, FINGERPRINTS):
        if (run.path / name).is_file():
            shutil.copyfile(run.path / name, folder / name)
    features = run.models().with_sources(lambda model: _copy_model(model, folder))
    if features.text.spans not in (RULES, WHOLE):
        parser = run.path / PARSER_FOLDER
        shutil.copytree(parser if parser.is_dir() else find_parser(features.text.spans), folder / PARSER_FOLDER)
    if masks or (run.path / SEGMENTER_FILE).is_file():
        segmenter = segmenter_of(run)
        copy = segmenter.model_copy(update={"source": _copy_model(segmenter, folder)})
        publish(folder / SEGMENTER_FILE, copy.model_dump_json(indent=2))
    run.record.model_copy(update={"features": features}).write(folder)


def _copy_model(model: ModelSettings, folder: Path) -> str:
    """Copy a frozen model's files into the export, and return the `source` that names the copy."""
    registry = REGISTRIES[type(model)]
    target = f"models/{model.family}-{model.weights_sha256[:8]}"
    names = registry.family_of(model).files
    registry.verified_path(model)
    for number, file in enumerate(registry.files_of(model.source, model.family)):
        if file.name == CONFIG and (backbone := hub_backbone(read_json(file))):
            raise ArcaError(
                f"{model.source} asks the Hub for its backbone {backbone} at every load, so an export would not work "
                "offline. Save it again with transformers' save_pretrained, and extract and fit with that copy."
            )
        copy = folder / target / Path(names[number]).parent / file.name if names else folder / target
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return WITHIN_RUN + target
