"""Making a script stand alone, by copying into it the definitions that it imports from arca, and all that those use.

So an export decodes, tokenises and prints with arca's own code, of which the repository has no second copy.
"""

import ast
import sys
from array import array
from collections.abc import Container
from functools import cache
from graphlib import TopologicalSorter
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from symtable import SymbolTable, symtable
from typing import NamedTuple

import regex

CHARACTER_CLASS = regex.compile(r"\[(?:[^][]|(?R))*\]")
NEVER_RUN = ("annotation", "type variable")  # the scopes of annotations and bounds, which Python evaluates on demand


class Definition(NamedTuple):
    """A statement at the top level of a module, which defines one name or several."""

    module: str
    line: int
    source: str


class Import(NamedTuple):
    """One name that a module imports."""

    module: str
    member: str | None  # None for the module itself
    alias: str | None

    @property
    def source(self) -> str:
        statement = f"from {self.module} import {self.member}" if self.member else f"import {self.module}"
        return f"{statement} as {self.alias}" if self.alias else statement


def inlined(script: str) -> str:
    """Return the source of the module `script`, with arca's definitions in place of its imports from arca."""
    needed: dict[str, Definition | Import] = {"Any": Import("typing", "Any", None)}
    annotated = set[str]()
    order = TopologicalSorter[str]()

    def need(name: str, found: Definition | Import) -> None:
        is_new = name not in needed
        assert needed.setdefault(name, found) == found, f"The script would have two of {name}."
        if is_new and isinstance(found, Definition):
            order.add(found.module)
            run_with = _globals_of(found.source, without=NEVER_RUN)
            for used in sorted(_globals_of(found.source) & _names_in(found.module).keys()):
                other = _origin(found.module, used)
                if isinstance(other, Definition) and other.module != found.module:
                    order.add(found.module, other.module)
                if used in run_with or isinstance(other, Import):
                    need(used, other)
                else:
                    annotated.add(used)

    own = {name: each for name, each in _names_in(script).items() if isinstance(each, Definition)}
    for name, definition in own.items():
        need(name, definition)
    imports = sorted(each.source for each in needed.values() if isinstance(each, Import))
    sections = [
        f'"""{ast.get_docstring(ast.parse(_source_of(script)), clean=False)}"""',
        "\n".join(imports),
        f"# These are named only in annotations.\n{' = '.join(sorted(annotated - needed.keys()))} = Any",
    ]
    definitions = sorted({each for each in needed.values() if isinstance(each, Definition)})
    for module in order.static_order():
        if sources := [each.source for each in definitions if each.module == module]:
            sections += [f"# From {module}", *sources]
    return "\n\n\n".join(sections) + "\n"


def _origin(module: str, name: str) -> Definition | Import:
    """Follow a module's name to its definition in arca, or to its import from a library."""
    found = _names_in(module)[name]
    if isinstance(found, Import) and found.member and found.module.partition(".")[0] == "arca":
        return _origin(found.module, found.member)
    return found


@cache
def _names_in(module: str) -> dict[str, Definition | Import]:
    """Tell where each name at the top level of a module comes from. The main block goes by the name `__main__`."""
    names, lines, end = dict[str, Definition | Import](), _source_of(module).split("\n"), 0
    for statement in ast.parse("\n".join(lines)).body:
        source, end = "\n".join(lines[end : statement.end_lineno]).strip(), statement.end_lineno or 0  # with comments
        match statement:
            case ast.Import(aliases):
                names |= {each.asname or each.name: Import(each.name, None, each.asname) for each in aliases}
            case ast.ImportFrom(str(origin), aliases):
                names |= {each.asname or each.name: Import(origin, each.name, each.asname) for each in aliases}
            case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(ast.Name("regex"), "compile"))):
                pattern = getattr(import_module(module), name)
                names[name] = Definition(module, end, f"{name} = re.compile({_spelled_out(pattern)!a})")
                names["re"] = Import("re", None, None)
            case ast.If(ast.Compare(ast.Name("__name__"))):
                names["__main__"] = Definition(module, end, source)
            case _:
                assigned = (
                    each.get_name() for each in symtable(source, module, "exec").get_symbols() if each.is_local()
                )
                names |= dict.fromkeys(assigned, Definition(module, end, source))
    return names


def _source_of(module: str) -> str:
    """Read a module without importing it, as the script needs a runtime that arca does not."""
    spec = find_spec(module)
    assert spec
    assert spec.origin
    return Path(spec.origin).read_text(encoding="utf-8")


def _globals_of(source: str, without: Container[str] = ()) -> set[str]:
    """List the global names that some code reads, but for those in the kinds of scope that it is to do `without`."""

    def within(scope: SymbolTable) -> set[str]:
        own = {each.get_name() for each in scope.get_symbols() if each.is_global() and each.is_referenced()}
        return own.union(*(within(each) for each in scope.get_children() if each.get_type() not in without))

    return within(symtable(source, "<definition>", "exec"))


def _spelled_out(pattern: regex.Pattern[str]) -> str:
    """Rewrite a pattern for Python's own `re`, which knows no Unicode properties, by listing each class's ranges."""
    characters = array("I", range(sys.maxunicode + 1)).tobytes().decode("utf-32", "surrogatepass")

    def as_ranges(character_class: regex.Match[str]) -> str:
        runs = regex.findall(f"{character_class[0]}+", characters, pattern.flags)
        return f"[{''.join(f'{regex.escape(run[0])}-{regex.escape(run[-1])}' for run in runs)}]"

    return CHARACTER_CLASS.sub(as_ranges, pattern.pattern)
