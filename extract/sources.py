"""Finding a pretrained model's files, on the Hugging Face Hub or on disk, and telling which weights they are."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple

from arca.cache.errors import ArcaError, listing, unknown
from arca.cache.files import digest, file_digest
from arca.cache.records import parse_json
from arca.cache.settings import ModelSettings
from arca.extract.runtime.keeping import remembered_digest

CONFIG = "config.json"
# Of each pair, the first that there is.
PREPROCESSOR = "preprocessor_config.json|processor_config.json"
WEIGHTS = "model.safetensors|pytorch_model.bin"


class MissingModelError(ArcaError):
    """A model's files are neither on this machine nor to be downloaded."""


class Family(NamedTuple):
    """A family is the models that one class can run, such as all sizes of DINOv2."""

    runner: str  # "module:Class", imported only to run it
    files: Sequence[str] = (CONFIG, PREPROCESSOR, WEIGHTS)  # all that decides the output; none if it is one file
    defaults: Mapping[str, Any] = {}
    converts: bool = False  # whether the class is a `Network`, which a CPU can run as a graph


built_in = partial(Family, converts=True)


@dataclass(frozen=True)
class Registry:
    """A registry lists the models that can play one role, such as the detector's, and finds and loads them."""

    role: str
    aliases: Mapping[str, str]  # short name -> hub id
    families: dict[str, Family]  # by `model_type` in config.json, where there is one

    def describe(self, name: str, cached: Sequence[ModelSettings] = ()) -> ModelSettings:
        """Identify the model behind a short name, a hub id or a folder, without loading it.

        A hub model that is among `cached` is taken at its word, so it need not be on this machine unless it has to
        run. `load` checks it then.
        """
        is_folder = name not in self.aliases and Path(name).is_dir()
        source = str(Path(name).resolve()) if is_folder else self.aliases.get(name, name)
        if "/" not in source and not is_folder:
            raise ArcaError(f"{unknown(self.role, name, self.aliases)} A hub id or a folder also serves.")
        for model in cached:
            if model.source == source and not is_folder:
                return model
        config = read_json(self.fetch(source, CONFIG))
        family = config.get("model_type", "timm" if "architecture" in config else "unknown")
        if family not in self.families:
            known = ", ".join(name for name, each in self.families.items() if CONFIG in each.files)
            raise ArcaError(f"{name} is a '{family}' model, which cannot be the {self.role}. Supported: {known}.")
        short_names = {hub_id: alias for alias, hub_id in self.aliases.items()}
        return self.identify(short_names.get(source, Path(source).name), source, family)

    def identify(self, name: str, source: str, family: str) -> ModelSettings:
        """Describe a model whose family is known, which hashes its files."""
        return ModelSettings(name=name, source=source, family=family, weights_sha256=self._locate(source, family)[1])

    def load(self, settings: ModelSettings, *arguments: Any, **options: Any) -> Any:
        """Build the model's class from its verified files, its settings and any further arguments."""
        path = self.verified_path(settings)
        return resolve_name(self.family_of(settings).runner)(path, settings, *arguments, **options)

    def family_of(self, settings: ModelSettings) -> Family:
        """Return the model's family, or raise an error if that is not registered."""
        if settings.family not in self.families:
            raise ArcaError(
                f"The {self.role} {settings.name} is a '{settings.family}' model, which is not registered. Call this "
                "command's Python function from the program that registers it."
            )
        return self.families[settings.family]

    def verified_path(self, settings: ModelSettings, *, afresh: bool = False) -> Path:
        """Return the model's folder or single file, after checking that it still has the recorded weights.

        `afresh` reads even files that look unchanged, and so finds the decay of a disk.
        """
        self.family_of(settings)
        path, weights_sha256 = self._locate(settings.source, settings.family, afresh)
        if weights_sha256 != settings.weights_sha256:
            raise ArcaError(
                f"The {self.role} {settings.source} no longer has the weights that made these features "
                f"(weights_sha256 {settings.weights_sha256}). Name a copy that has them, or start a new cache."
            )
        return path

    def fetch(self, source: str, file: str) -> Path:
        """Return the path of one of a model's files. From the Hub it is downloaded once, and then read offline.

        `file` may list alternatives, separated by |.
        """
        choices = file.split("|")
        if Path(source).is_absolute():
            for choice in choices:
                if (Path(source) / choice).is_file():
                    return Path(source) / choice
            raise MissingModelError(f"The {self.role} {source} is no folder with a {' or '.join(choices)}.")
        try:
            return _download(source, choices)
        except Exception as error:  # the hub's and its HTTP client's errors share no base
            raise MissingModelError(
                f"The {self.role} '{source}' is no folder, and its {choices[0]} could not be downloaded from the "
                f"Hugging Face Hub ({type(error).__name__}). Check the name and the connection, or name a folder."
            ) from error

    def files_of(self, source: str, family: str) -> list[Path]:
        """Return the paths of all the files that decide a model's output."""
        if files := self.families[family].files:
            return [self.fetch(source, file) for file in files]
        if not Path(source).is_file():
            raise MissingModelError(f"The {self.role} {source} is gone. Put it back, or use a run from `arca export`.")
        return [Path(source)]

    def _locate(self, source: str, family: str, afresh: bool = False) -> tuple[Path, str]:
        """Return the model's folder or single file, and the digest of its files."""
        paths = self.files_of(source, family)
        digests = list(map(file_digest if afresh else remembered_digest, paths))
        return (paths[0].parent, digest(digests)) if self.families[family].files else (paths[0], digests[0])


def find_all(searches: Iterable[Callable[[], Any]]) -> list[Any]:
    """Call each function and return their results. If models are missing, one error names them all.

    Whoever is offline has to go and fetch them, and should need to go only once.
    """
    found, problems = [], list[ArcaError]()
    for search in searches:
        try:
            found.append(search())
        except ArcaError as error:
            if not (problems or isinstance(error, MissingModelError)):
                raise
            problems.append(error)
    messages = list(dict.fromkeys(map(str, problems)))
    if len(messages) > 1:
        raise MissingModelError(f"{len(messages)} models cannot be used.{listing(messages)}")
    if problems:
        raise problems[0]
    return found


def read_preprocessing(path: Path) -> dict[str, Any]:
    """Read the image processor's settings from a checkpoint's `PREPROCESSOR` file, or from its folder."""
    if path.is_dir():
        path = next(file for name in PREPROCESSOR.split("|") if (file := path / name).is_file())
    config = read_json(path)
    return config.get("image_processor", config)


def hub_backbone(config: Mapping[str, Any]) -> str | None:
    """Return the Hub id of the backbone, if an older config.json only names one in place of describing it."""
    name = config.get("backbone")
    return name if isinstance(name, str) and "/" in name and not config.get("backbone_config") else None


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that should hold a JSON object."""
    try:
        content = parse_json(path.read_bytes())
    except ValueError as error:
        raise ArcaError(f"{path} is not valid JSON: {error}") from error
    if not isinstance(content, dict):
        raise ArcaError(f"{path} should hold a JSON object.")
    return content


def _download(repository: str, choices: Sequence[str]) -> Path:
    """Return the first of these files that is in the Hub's local cache, or else download the first that exists."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache
    from huggingface_hub.errors import RemoteEntryNotFoundError

    for choice in choices:
        if isinstance(cached := try_to_load_from_cache(repository, choice), str):
            return Path(cached)
    for choice in choices[:-1]:
        with suppress(RemoteEntryNotFoundError):
            return Path(hf_hub_download(repository, choice))
    return Path(hf_hub_download(repository, choices[-1]))
