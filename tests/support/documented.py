"""The examples in the docs, and the output that the docs show for them.

A block that is fenced as "json output" or "text output" shows what the example before it prints. If that example has
several commands, it belongs to the last.
"""

import json
import re
import shlex
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
NUMBER = r"\d[\d,]*(\.\d+)?"


class Output(NamedTuple):
    language: str
    text: str


class Example(NamedTuple):
    code: str
    output: Output | None = None

    @property
    def arguments(self):
        """The words of a command line after `arca`."""
        return shlex.split(self.code, comments=True)[1:]


def text_of(page):
    return (DOCS / page).read_text(encoding="utf-8")


def examples(page, language):
    found, language_before = [], None
    for name, is_output, text in re.findall(
        r"^```(\w*)( output)?\n(.*?)^```$", text_of(page), re.DOTALL | re.MULTILINE
    ):
        if is_output:
            assert language_before in ("sh", "python"), f"{page} shows an output that follows no example"
            if language_before == language:
                found[-1] = found[-1]._replace(output=Output(name, text))
        elif name == language:
            found += map(Example, text.replace("\\\n", "").splitlines() if name == "sh" else [text])
        language_before = None if is_output else name
    assert found
    return found


def first_column(page, header):
    """The names in backticks in the first column of the table whose header begins so."""
    table = text_of(page).partition(f"\n| {header} |")[2].partition("\n\n")[0]
    return {name for line in table.splitlines()[2:] for name in re.findall(r"`(.+?)`", line.split("|")[1])}


def assert_same_shape(printed, shown):
    """The docs' figures come from real models and the tests' from tiny ones, so all but the figures must agree."""
    if shown.language == "json":
        _assert_same_keys(json.loads(printed), json.loads(shown.text))
    else:
        assert _wording(printed) == _wording(shown.text)


def _assert_same_keys(printed, shown):
    assert type(printed) is type(shown), (printed, shown)
    if isinstance(shown, dict):
        assert printed.keys() == shown.keys()
        for key in shown:
            _assert_same_keys(printed[key], shown[key])
    elif isinstance(shown, list):
        for pair in zip(printed, shown, strict=True):
            _assert_same_keys(*pair)


def _wording(text):
    """The words of each line, without a table's rules. A number that stands alone, or a range of two, becomes N."""
    lines = [line.replace("─", "").split() for line in text.splitlines()]
    return [[re.sub(rf"^{NUMBER}(-{NUMBER})?$", "N", word) for word in line] for line in lines if line]
