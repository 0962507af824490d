"""How much a server takes on, which bounds its memory and the time for which one client can hold it."""

from dataclasses import asdict, dataclass
from math import inf

from arca.cache import ArcaError

LONGEST_PHRASE = 500  # characters. Attention takes memory by the square of a phrase's length


@dataclass(frozen=True, kw_only=True)
class Limits:
    """A server's limits, under the names of their flags."""

    max_megabytes: float  # of a request's body
    max_megapixels: float  # of a photo
    max_phrases: int  # in a request
    max_queue: int  # requests that are being uploaded, waiting or being answered
    upload_seconds: float  # in which a request's body has to arrive

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if not 0 < value < inf:
                raise ArcaError(f"--{name.replace('_', '-')} should be a number above 0, not {value:g}.")
