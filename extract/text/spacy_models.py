"""Finding spaCy's models without importing spaCy, which takes seconds."""

from importlib.util import find_spec
from pathlib import Path

from arca.extract.sources import MissingModelError

META = "meta.json"


def find_spacy_model(name: str) -> Path:
    """Return the data folder of an installed model, or `name` itself if it is such a folder."""
    if not find_spec("spacy"):
        raise MissingModelError(
            f"{name} needs spaCy. Install both: pip install spacy && python -m spacy download {name}"
        )
    if (Path(name) / META).is_file():
        return Path(name).resolve()
    package = find_spec(name) if name.isidentifier() else None
    found = sorted(Path(package.origin).parent.glob(f"{name}-*/{META}")) if package and package.origin else []
    if not found:
        raise MissingModelError(f"The spaCy model {name} is not installed. Install it: python -m spacy download {name}")
    return found[-1].parent
