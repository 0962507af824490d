"""OpenVINO's runtime, imported without its model converter, which would report the import to its maker."""

import sys

CONVERTER = "openvino.tools.ovc"

# A module that is None fails to import, and OpenVINO then does without it. A program that wants it can still have it.
_is_blocked = sys.modules.setdefault(CONVERTER, None) is None  # type: ignore[arg-type]
try:
    import openvino
    from openvino import opset13 as ops
finally:
    if _is_blocked:
        del sys.modules[CONVERTER]

__all__ = ["openvino", "ops"]
