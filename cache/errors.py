"""The one error that users are meant to see, and helpers to word it."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from pydantic import ValidationError

SHOWN = 20


class ArcaError(Exception):
    """A problem that the user can fix. The message names the cause and the remedy."""


class StorageError(ArcaError):
    """A full disk, a store that is away, or damage. It is no setting's fault, and passes once it is mended."""


def is_out_of_memory(error: BaseException) -> bool:
    """torch and OpenVINO raise plain RuntimeErrors for it."""
    is_worded_so = re.search("out of memory|can't allocate memory|bad_alloc|Failed to allocate", str(error))
    return isinstance(error, MemoryError) or (isinstance(error, RuntimeError) and bool(is_worded_so))


def listing(items: Sequence[object]) -> str:
    """The first few items as indented lines, to end a message with."""
    lines = [*items[:SHOWN], f"and {len(items) - SHOWN:,} more"] if len(items) > SHOWN else items
    return "".join(f"\n  {line}" for line in lines)


def unknown(kind: str, name: str, known: Iterable[str]) -> ArcaError:
    choices = list(known)
    guess = "".join(f" Did you mean '{match}'?" for match in get_close_matches(name, choices, n=1))
    return ArcaError(f"There is no {kind} '{name}'.{guess} Choose from: {', '.join(choices) or 'none'}.")


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, each behind the key that it concerns."""
    findings = []
    for finding in error.errors():
        key, message = ".".join(map(str, finding["loc"])), finding["msg"].removeprefix("Value error, ")
        findings.append(f"{key}: {message}" if key else message)
    return "; ".join(findings)
