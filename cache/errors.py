"""The one error that users are meant to see, and helpers to word it."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pydantic import ValidationError

SHOWN = 20
# A terminal obeys control characters, and reorders text around those of the last two ranges.
CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class ArcaError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""

    def __str__(self) -> str:
        return printable_lines(super().__str__())


class StorageError(ArcaError):
    """A failure of storage: a full disk, an unreachable store, or damage.

    No setting is at fault, so the same command works once the storage is mended.
    """


def is_out_of_memory(error: BaseException) -> bool:
    """Tell whether an error means a lack of memory. torch and OpenVINO raise plain RuntimeErrors for it."""
    is_worded_so = re.search("out of memory|can't allocate memory|bad_alloc|Failed to allocate", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(is_worded_so))


def printable(text: str) -> str:
    """Spell out each control character, such as \\x1b, so that a terminal shows users' text and does not obey it."""
    return CONTROLS.sub(lambda control: ascii(control[0])[1:-1], text)


def printable_lines(text: str) -> str:
    """Do as `printable` does, but keep the line breaks."""
    return "\n".join(map(printable, text.split("\n")))


def listing(items: Sequence[object]) -> str:
    """Format the first few items as indented lines, to end a message with."""
    lines = [*items[:SHOWN], f"and {len(items) - SHOWN:,} more"] if len(items) > SHOWN else items
    return "".join(f"\n  {printable(str(line))}" for line in lines)


def unknown(kind: str, name: str, known: Iterable[str]) -> ArcaError:
    """Make the error for a name that is not among the known ones, with a guess at what was meant."""
    choices = list(known)
    guess = "".join(f" Did you mean '{match}'?" for match in get_close_matches(name, choices, n=1))
    return ArcaError(f"There is no {kind} '{name}'.{guess} Choose from: {', '.join(choices) or 'none'}.")


def explain(error: ValidationError) -> str:
    """Put pydantic's complaints on one line, each behind the key that it concerns."""
    findings = []
    for finding in error.errors():
        key = ".".join(map(str, finding["loc"]))
        message = finding["msg"].removeprefix("Value error, ")
        findings.append(f"{key}: {message}" if key else message)
    return "; ".join(findings)
