import ast
import re
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LAYERS = ["cache", "extract", "train", "evaluate"]
SOURCES = [ROOT / "pipeline.py", *(path for layer in LAYERS for path in (ROOT / layer).rglob("*.py"))]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    order = [*LAYERS, "pipeline"]
    for path in SOURCES:
        allowed = order[: order.index(Path(path.relative_to(ROOT).parts[0]).stem) + 1]
        assert {name[1] for name in imports(path) if name[0] == "arca"} <= set(allowed), path


def test_every_package_ships():
    in_tree = {".".join(["arca", *path.parent.relative_to(ROOT).parts]) for path in SOURCES}
    assert set(PROJECT["tool"]["setuptools"]["packages"]) == in_tree
    assert {path.name for path in ROOT.glob("*.py")} == {"__init__.py", "pipeline.py"}


def test_whatever_is_imported_is_declared_and_all_has_every_feature():
    def names(requirements):
        return {re.match(r"[\w-]+", requirement)[0].lower().replace("_", "-") for requirement in requirements}

    extras = PROJECT["project"]["optional-dependencies"]
    features = sorted(extras.keys() - {"all", "dev"})
    declared = names([*PROJECT["project"]["dependencies"], *(each for feature in features for each in extras[feature])])
    distributions = packages_distributions()
    for module in {name[0] for path in SOURCES for name in imports(path)} - {"arca", *sys.stdlib_module_names}:
        assert names(distributions[module]) & declared, module
    assert extras["all"] == [f"arca-rec[{','.join(features)}]"]
