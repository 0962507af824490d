"""The segmenter outlines the thing in a box. This finds and loads it, and `sam.py` runs it.

>>> sam = load_segmenter(describe_segmenter())
>>> masks = sam.masks(sam.encode(photo), boxes_xyxy)
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from arca.cache.settings import ModelSettings, SegmenterSettings
from arca.extract.sources import Family, Registry

if TYPE_CHECKING:
    from arca.extract.sam import Sam

DEFAULT_SEGMENTER = "sam2.1-tiny"
DEFAULT_SIZE = 448  # SAM's attention windows fill this square exactly, so none of its time goes to padding

REGISTRY = Registry(
    role="segmenter",
    aliases={DEFAULT_SEGMENTER: "facebook/sam2.1-hiera-tiny"},
    families=dict.fromkeys(["sam2", "sam2_video"], Family("arca.extract.sam:Sam")),
)


def describe_segmenter(
    name: str = DEFAULT_SEGMENTER, size: int = DEFAULT_SIZE, cached: Sequence[ModelSettings] = ()
) -> SegmenterSettings:
    """Identify a SAM 2 by its short name, its Hub id or its folder, without loading it. `size` is a multiple of 32."""
    return SegmenterSettings(**dict(REGISTRY.describe(name, cached)) | {"size": size})


def load_segmenter(settings: SegmenterSettings, device: str | None = None) -> Sam:
    """Load the segmenter from its settings' `source`, on the named device or else the best one."""
    from arca.extract.runtime.devices import pick_device

    return REGISTRY.load(settings, pick_device(device))
