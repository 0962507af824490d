"""DINOv2 as the detector's eyes: on a whole photo, and on crops of it."""

from collections.abc import Sequence

import numpy as np
from PIL import Image

from arca.cache.settings import ExpertSettings, VisionSettings
from arca.extract import experts
from arca.extract.examples.linear import unit_length
from arca.extract.runtime.framing import AsGiven, fitted_size
from arca.extract.runtime.loading import load_model
from arca.extract.runtime.machine import Cores

PATCH = 14  # pixels
GRAPH_SIZE = 224  # A graph takes any size. This one is the default expert's, so it is converted once for both.


class Backbone:
    """DINOv2, in the fastest runtime for the device. Threads may share it."""

    def __init__(self, settings: VisionSettings, device: str, cores: Cores) -> None:
        fields = settings.model_dump(include={"source", "family", "weights_sha256", "quantisation"})
        as_expert = ExpertSettings(**fields, name="DINOv2", size=GRAPH_SIZE)
        self.model = load_model(experts.REGISTRY, as_expert, device, cores, AsGiven())

    def grid(self, photo: Image.Image, long_side: int) -> np.ndarray:
        """Return the photo's [rows, columns, C] patch features, each of unit length."""
        return self.grids([photo.resize(fitted_size(photo, long_side, PATCH), Image.Resampling.BILINEAR)])[0]

    def grids(self, pictures: Sequence[Image.Image]) -> np.ndarray:
        """Return the [N, rows, columns, C] patch features of pictures that share a size in whole patches."""
        return unit_length(np.stack([grid.transpose(1, 2, 0) for (grid,) in self.model(pictures)], dtype=np.float32))
