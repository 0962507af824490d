"""What the built-in detectors share."""

from collections.abc import Sequence

from PIL import Image

from arca.extract.detectors.base import Candidates
from arca.extract.runtime.network import Network


class DetectorNetwork(Network):
    """A detector whose `forward` returns the candidates, and can be exported."""

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        return self.run(photos)
