"""The two YOLOv3 weight files that people have, told apart by their content."""

import struct
from pathlib import Path

from arca.cache import ArcaError

DARKNET, REFCLIP = "yolov3-darknet", "yolov3-refclip"
DARKNET_HEADER_BYTES, DARKNET_BYTES = 20, 248_007_048
DARKNET_VERSION = struct.pack("<3i", 0, 2, 0)
TORCH_SIGNATURES = (b"PK\x03\x04", b"\x80\x02")  # torch.save writes a zip archive, and once wrote a pickle
WHERE = (
    "The paper's weights are yolov3_coco.pth, linked from https://github.com/kingthreestones/RefCLIP. "
    "Darknet's yolov3.weights, from https://pjreddie.com/darknet/yolo, also serves."
)


def refusal(path: Path, cause: str) -> ArcaError:
    return ArcaError(f"{path} {cause}. {WHERE}")


def recognise(path: Path | None) -> str:
    if path is None:
        raise ArcaError(f"YOLOv3 needs --detector-weights FILE. {WHERE}")
    if not path.is_file():
        raise refusal(path, "is not a file" if path.exists() else "does not exist")
    with path.open("rb") as file:
        start, length = file.read(len(DARKNET_VERSION)), path.stat().st_size
    if start.startswith(TORCH_SIGNATURES):
        return REFCLIP
    if start != DARKNET_VERSION:
        raise refusal(path, "holds no YOLOv3 weights")
    if length != DARKNET_BYTES:
        raise refusal(path, f"has {length:,} bytes, not {DARKNET_BYTES:,}: it is cut off, or of another network")
    return DARKNET
