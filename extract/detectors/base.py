"""The interface of a detector."""

from collections.abc import Sequence

from PIL import Image

from arca.extract.detectors.candidates import Candidates
from arca.extract.runtime.network import Network


class DetectorNetwork(Network):
    """The base of the built-in detectors. Its `forward` returns the candidates, and can be exported.

    A detector of one's own needs only `detect`. It is built from (folder or file, settings, device), and several
    threads call one instance at once.
    """

    def detect(self, photos: Sequence[Image.Image]) -> Candidates:
        """Propose candidates for RGB photos of one size."""
        return self.run(photos)
