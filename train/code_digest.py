"""A digest of the code that a fit runs, found by following its imports. Comments and docstrings do not count."""

import ast
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from importlib.util import find_spec
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from arca.cache.files import digest
from arca.cache.settings import ExpertSettings
from arca.extract.experts import REGISTRY
from arca.train.model.methods import METHODS, method_of
from arca.train.recipes import AnyRecipe

PACKAGE = Path(__file__).parents[1]
# Read now, since later edits are not what this process runs.
LOADED = {
    path: path.read_bytes()
    for layer in ("cache", "extract", "train", "evaluate")
    for path in (PACKAGE / layer).rglob("*.py")
}
BACKBONES = "arca.train.model.plaed.backbones"
# A run records its recipe's values and the labels that were read. Fine-tuning's code counts only where it is named.
NEVER_FOLLOWED = ("arca.train.recipes", "arca.extract.annotations", BACKBONES, __name__)


class Module(NamedTuple):
    """A Python module with its source file."""

    name: str
    path: Path


def code_digest(
    recipe: AnyRecipe,
    experts: Iterable[ExpertSettings] = (),
    extension: Path | None = None,
    start: str = "arca.train.fitting",
) -> str:
    """Digest the module `start` and all that it imports, except the other model. Users' own modules count too."""
    names = [start]
    if method_of(recipe).fine_tunes:
        names += [BACKBONES, *(REGISTRY.family_of(expert).runner.partition(":")[0] for expert in experts)]
    pending = [module for name in names if (module := _installed(name))]
    pending += [Module(extension.stem, extension)] if extension else []
    # What both models share imports both.
    left_out = [*NEVER_FOLLOWED, *(f"arca.train.model.{name}" for name in METHODS if name != recipe.model)]
    codes: dict[Path, str] = {}
    while pending:
        module = pending.pop()
        if module.path in codes:
            continue
        codes[module.path], imports = _parse(LOADED.get(module.path) or module.path.read_bytes())
        pending += [each for each in _resolve(imports, module) if not _is_within(each.name, left_out)]
    return digest(sorted(codes.values()))


class Import(NamedTuple):
    """One name that an import statement brings in."""

    level: int  # the dots before a relative one
    module: str
    member: str


@lru_cache(maxsize=1024)
def _parse(source: bytes) -> tuple[str, list[Import]]:
    """Return the code without docstrings, laid out alike in all releases of Python, and what it imports."""
    tree, imports = ast.parse(source), []
    for statement in _statements(tree):
        if isinstance(statement, ast.Import):
            imports += [Import(0, alias.name, "") for alias in statement.names]
        elif isinstance(statement, ast.ImportFrom):
            imports += [Import(statement.level, statement.module or "", alias.name) for alias in statement.names]
        elif isinstance(statement, ast.Module | ast.ClassDef | ast.FunctionDef) and ast.get_docstring(statement, False):
            del statement.body[0]
    return ast.unparse(tree), imports


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    yield node
    for part in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, part, ()):
            yield from _statements(child)


def _resolve(imports: Iterable[Import], importer: Module) -> Iterator[Module]:
    """Find the imported modules that are arca's, or lie beside a user's own. Libraries are not followed."""
    depth = importer.name.count(".") + (importer.path.name == "__init__.py")
    folder = importer.path.parents[depth] if depth < len(importer.path.parents) else importer.path.parent
    is_users = importer.path not in LOADED and "site-packages" not in importer.path.parts
    for level, name, member in imports:
        parts = [*importer.name.split(".")[: depth - level + 1]] if level else []
        parts += filter(None, name.split("."))
        if parts[:1] == ["arca"]:  # the member may be a module itself; if so, its package only gathers names
            found = [_module_at(PACKAGE, each, each[1:], LOADED.__contains__) for each in ([*parts, member], parts)]
            yield from islice(filter(None, found), 1)
        elif is_users:  # every package on the way is run too
            prefixes = [[*parts, member][: length + 1] for length in range(len(parts) + 1)]
            yield from filter(None, (_module_at(folder, each, each, Path.is_file) for each in prefixes))


def _module_at(folder: Path, name: list[str], parts: list[str], exists: Callable[[Path], bool]) -> Module | None:
    return next(
        (Module(".".join(name), file) for file in _files_for(folder, *parts) if name[-1] and exists(file)), None
    )


@lru_cache(maxsize=4096)
def _files_for(folder: Path, *parts: str) -> tuple[Path, Path]:
    """Name the two files that could hold a module. Building paths is most of a digest's work, so they are kept."""
    place = folder.joinpath(*parts)
    return Path(f"{place}.py"), place / "__init__.py"


def _installed(name: str) -> Module | None:
    """Find a module's file. A module without one, as in a notebook, gives None."""
    package, *parts = name.split(".")
    if package == "arca" and (path := PACKAGE.joinpath(*parts).with_suffix(".py")) in LOADED:
        return Module(name, path)
    if name in sys.modules:
        file = getattr(sys.modules[name], "__file__", None)
    else:
        file = spec.origin if (spec := find_spec(name)) else None
    return Module(name, Path(file)) if file and file.endswith(".py") else None


def _is_within(name: str, packages: Iterable[str]) -> bool:
    return any(f"{name}.".startswith(f"{package}.") for package in packages)
