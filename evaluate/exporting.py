"""The `export` command: a run with its frozen models beside it, which predicts with no network."""

import shutil
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

from arca.cache import ArcaError
from arca.cache.files import PARTIAL, PathLike
from arca.cache.settings import FeatureSettings, ModelSettings
from arca.extract import detectors, experts
from arca.extract.sources import Registry
from arca.extract.text import vectors
from arca.extract.text.spans import RULES, WHOLE, find_parser
from arca.train.runs import METRICS, PHOTO_IDS, WEIGHTS, Run

WITHIN_RUN = "./"  # begins the source of a model in an export
PARSER_FOLDER = "models/parser"


def export(run: PathLike, *, out: PathLike) -> Path:
    """`out` is a run too, wherever it is moved."""
    fitted, out = Run(run), Path(out)
    fitted.weights()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise ArcaError(f"{out} exists. Choose a new or empty folder for --out.")
    out.resolve().parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(PARTIAL, ".export-", out.resolve().parent) as scratch:
        (folder := Path(scratch, "run")).mkdir()
        for name in (WEIGHTS, METRICS, PHOTO_IDS):
            if (fitted.path / name).is_file():
                shutil.copyfile(fitted.path / name, folder / name)
        features = _with_sources(models_of(fitted), lambda registry, model: _copy(registry, model, folder))
        if features.text.spans not in (RULES, WHOLE):
            parser = fitted.path / PARSER_FOLDER
            shutil.copytree(parser if parser.is_dir() else find_parser(features.text.spans), folder / PARSER_FOLDER)
        fitted.record.model_copy(update={"features": features}).write(folder)
        folder.replace(out.resolve())
    return out


def models_of(run: Run) -> FeatureSettings:
    """The run's feature settings, with an export's models found where it now lies."""

    def locate(registry: Registry, model: ModelSettings) -> str:
        return str(run.path.resolve() / model.source) if model.source.startswith(WITHIN_RUN) else model.source

    return _with_sources(run.record.features, locate)


def _with_sources(features: FeatureSettings, source: Callable[[Registry, ModelSettings], str]) -> FeatureSettings:
    def moved(registry: Registry, model: ModelSettings) -> ModelSettings:
        return model.model_copy(update={"source": source(registry, model)})

    return features.model_copy(
        update={
            "detector": moved(detectors.REGISTRY, features.detector),
            "experts": tuple(moved(experts.REGISTRY, expert) for expert in features.experts),
            "text": moved(vectors.REGISTRY, features.text),
        }
    )


def _copy(registry: Registry, model: ModelSettings, folder: Path) -> str:
    """Returns the copy's source."""
    target, names = f"models/{model.family}-{model.weights_sha256[:8]}", registry.families[model.family].files
    registry.verified_path(model)
    for place, file in enumerate(registry.files_of(model.source, model.family)):
        copy = folder / target / Path(names[place]).parent / file.name if names else folder / target
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, copy)
    return WITHIN_RUN + target
