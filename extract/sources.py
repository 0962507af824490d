"""Finding a pretrained model's files, on the Hugging Face Hub or in a folder, and telling which weights they are."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

from arca.cache.errors import ArcaError, unknown
from arca.cache.files import digest, file_digest
from arca.cache.settings import ModelSettings

CONFIG, WEIGHTS = "config.json", "model.safetensors"


@dataclass(frozen=True)
class Registry:
    """The models that can play one role."""

    role: str
    aliases: Mapping[str, str]  # short name -> hub id
    families: Mapping[str, str]  # `model_type` in config.json -> "module:Class", imported only to run it
    files: Sequence[str]  # all that decides its output

    def load(self, settings: ModelSettings, *arguments: Any) -> Any:
        folder = locate(settings.source, self)
        if _weights_digest(folder, self) != settings.weights_sha256:
            raise ArcaError(
                f"The {self.role} {settings.source} no longer has the weights that made these features "
                f"(weights_sha256 {settings.weights_sha256}). Name a folder that has them, or start a new cache."
            )
        return resolve_name(self.families[settings.family])(folder, settings, *arguments)


def describe(name: str, registry: Registry, cached: Sequence[ModelSettings] = ()) -> ModelSettings:
    """Identify the model behind a short name, a hub id or a folder.

    A hub model that is among `cached` is taken at its word, so it need not be on this machine unless it has to run.
    `Registry.load` checks it then.
    """
    is_folder = name not in registry.aliases and Path(name).is_dir()
    source = str(Path(name).resolve()) if is_folder else registry.aliases.get(name, name)
    if "/" not in source and not is_folder:
        raise ArcaError(f"{unknown(registry.role, name, registry.aliases)} A hub id or a folder also serves.")
    for model in cached:
        if model.source == source and not is_folder:
            return model
    folder = locate(source, registry)
    family = read_json(folder / CONFIG).get("model_type")
    if family not in registry.families:
        supported = ", ".join(registry.families)
        raise ArcaError(f"{name} is a '{family}' model, which cannot be the {registry.role}. Supported: {supported}.")
    return ModelSettings(
        name=Path(source).name, source=source, family=family, weights_sha256=_weights_digest(folder, registry)
    )


def locate(source: str, registry: Registry) -> Path:
    """The folder with the model's files. A hub model is downloaded once; after that the network is left alone."""
    if not Path(source).is_absolute():
        downloads = [_download(source, file, registry.role) for file in registry.files]
        return downloads[0].parent
    if missing := [file for file in registry.files if not (Path(source) / file).is_file()]:
        raise ArcaError(f"The {registry.role} folder {source} lacks {', '.join(missing)}.")
    return Path(source)


def read_json(path: Path) -> dict[str, Any]:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise ArcaError(f"{path} is not valid JSON: {error}") from error


def _download(repository: str, file: str, role: str) -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        cached = try_to_load_from_cache(repository, file)
        return Path(cached if isinstance(cached, str) else hf_hub_download(repository, file))
    except Exception as error:  # the hub's and its HTTP client's errors share no base
        raise ArcaError(
            f"The {role} '{repository}' is no folder, and its {file} could not be downloaded from the Hugging Face Hub "
            f"({type(error).__name__}). Check the name and the connection, or name a folder that holds the model."
        ) from error


def _weights_digest(folder: Path, registry: Registry) -> str:
    return digest(file_digest(folder / file) for file in registry.files)
