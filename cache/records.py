"""The base class of all that is stored as JSON, and helpers to parse and compare it."""

import json
from typing import Any

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    """A typed, frozen record that rejects unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def parse_json(content: str | bytes) -> Any:
    """Parse a document, or raise a ValueError. Python's parser has another error for deep nesting."""
    try:
        return json.loads(content)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def differences(found: dict[str, Any], wanted: dict[str, Any], prefix: str = "") -> list[str]:
    """Describe each field, at any depth, in which two dumped records differ, in one line for each."""
    lines = []
    for key in found | wanted:
        ours, theirs = found.get(key), wanted.get(key)
        if isinstance(ours, dict) and isinstance(theirs, dict):
            lines += differences(ours, theirs, f"{prefix}{key}.")
        elif ours != theirs:
            lines.append(f"{prefix}{key} is {json.dumps(ours)}, not {json.dumps(theirs)}")
    return lines
