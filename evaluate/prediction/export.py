"""The `export` command: a run with its frozen models beside it, which predicts with no network."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from arca.cache import ArcaError
from arca.cache.files import PARTIAL, PathLike, local_path
from arca.cache.settings import ModelSettings
from arca.extract.models import REGISTRIES, naming_all_missing
from arca.extract.sources import CONFIG, hub_backbone, read_json
from arca.extract.text.spans import RULES, WHOLE, find_parser
from arca.train.runs import FINGERPRINTS, METRICS, PHOTO_IDS, WEIGHTS, WITHIN_RUN, Run

PARSER_FOLDER = "models/parser"


def export(run: PathLike, *, out: PathLike) -> Path:
    """`out` is a run too, wherever it is moved."""
    fitted, out = Run(run), local_path(out)
    fitted.weights()
    fitted.train_photos()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ArcaError(f"{out} exists. Choose a new or empty folder for --out.")
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL, ".export-", out.resolve().parent) as scratch, naming_all_missing(fitted.models()):
        (folder := Path(scratch, "run")).mkdir()
        for name in (WEIGHTS, METRICS, PHOTO_IDS, FINGERPRINTS):
            if (fitted.path / name).is_file():
                shutil.copyfile(fitted.path / name, folder / name)
        features = fitted.models().with_sources(lambda model: _copy(model, folder))
        if features.text.spans not in (RULES, WHOLE):
            parser = fitted.path / PARSER_FOLDER
            shutil.copytree(parser if parser.is_dir() else find_parser(features.text.spans), folder / PARSER_FOLDER)
        fitted.record.model_copy(update={"features": features}).write(folder)
        folder.replace(out.resolve())
    return out


def _copy(model: ModelSettings, folder: Path) -> str:
    """Returns the copy's source."""
    registry = REGISTRIES[type(model)]
    target, names = f"models/{model.family}-{model.weights_sha256[:8]}", registry.family_of(model).files
    registry.verified_path(model)
    for place, file in enumerate(registry.files_of(model.source, model.family)):
        if file.name == CONFIG and (backbone := hub_backbone(read_json(file))):
            raise ArcaError(
                f"{model.source} asks the Hub for its backbone {backbone} at every load, so an export would not work "
                "offline. Save it again with transformers' save_pretrained, and extract and fit with that copy."
            )
        copy = folder / target / Path(names[place]).parent / file.name if names else folder / target
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return WITHIN_RUN + target
