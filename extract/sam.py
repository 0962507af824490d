"""SAM 2.1 (Ravi et al. 2024) for still photos: encode a photo once, then outline what is in any number of boxes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torch.nn.functional import interpolate
from transformers import Sam2Config, Sam2Model

from arca.cache import ArcaError
from arca.cache.settings import SegmenterSettings
from arca.extract.runtime.devices import fastest_dtype
from arca.extract.runtime.framing import Size, Squeezed
from arca.extract.runtime.network import Network, Normalise, load_frozen
from arca.extract.sources import CONFIG, read_json

STRIDES = (4, 8, 16)  # of the maps that the decoder reads
SIZE_MULTIPLE = 32
PROMPTS_AT_ONCE = 16  # the decoder copies the photo's maps for each


class Encoding(NamedTuple):
    """What SAM keeps of a photo, to answer any number of prompts."""

    maps: list[Tensor]  # [1, C, rows, columns] at each of `STRIDES`
    photo_size: Size


class Sam(Network):
    """SAM 2.1 in PyTorch, at a size of our choice. It keeps no state, so several threads may call it at once."""

    def __init__(self, folder: Path, settings: SegmenterSettings, device: torch.device) -> None:
        super().__init__()
        if settings.size % SIZE_MULTIPLE:
            raise ArcaError(f"SAM needs a size that is a multiple of {SIZE_MULTIPLE}, not {settings.size}.")
        self.side = settings.size
        self.model = load_frozen(Sam2Model, folder, own_config=_config_at(folder, self.side))
        self.normalise = Normalise.for_checkpoint(folder)
        self.framing = Squeezed(width=self.side, height=self.side)
        self.to(device)
        self.positions = self.model.get_image_wide_positional_embeddings()
        self.lay_out(fastest_dtype(device))

    def body(self) -> nn.Module:
        """Return all but the prompt encoder, as bfloat16 would move a box's corners."""
        return nn.ModuleList([self.model.vision_encoder, self.model.mask_decoder])

    def forward(self, pixels: Tensor) -> list[Tensor]:
        return [each.to(self.normalise.dtype) for each in self.model.get_image_embeddings(self.normalise(pixels))]

    @torch.inference_mode()
    def encode(self, photo: Image.Image, photo_size: Size | None = None) -> Encoding:
        """Encode an RGB photo, which is most of the work. If it is a smaller copy, give the original's size."""
        return Encoding(self.run([photo]), photo_size or photo.size)

    @torch.inference_mode()
    def masks(self, encoding: Encoding, boxes_xyxy: np.ndarray) -> np.ndarray:
        """Outline the thing in each of [N, 4] boxes, given in the photo's pixels.

        Returns [N, height, width] booleans, which are true on the thing and false everywhere outside its box.
        """
        width, height = encoding.photo_size
        boxes_xyxy = np.asarray(boxes_xyxy, np.float32).reshape(-1, 4)
        masks = np.zeros((len(boxes_xyxy), height, width), bool)
        if not len(boxes_xyxy):
            return masks
        logits, _ = self.decode(encoding, boxes_xyxy / [width, height, width, height])
        starts, ends = np.floor(boxes_xyxy[:, :2]).clip(0).astype(int), np.ceil(boxes_xyxy[:, 2:]).clip(0).astype(int)
        for mask, small, (x1, y1), (x2, y2) in zip(masks, logits, starts, ends, strict=True):
            whole = interpolate(small[None, None], (height, width), mode="bilinear")[0, 0]
            mask[y1:y2, x1:x2] = (whole[y1:y2, x1:x2] > 0).cpu().numpy()
        return masks

    @torch.inference_mode()
    def decode(self, encoding: Encoding, prompts: np.ndarray, alternatives: bool = False) -> tuple[Tensor, Tensor]:
        """Answer [N, 4] xyxy boxes or [N, 2] points, given as fractions of the photo. N is at least 1.

        Returns the masks' [N, rows, columns] logits, which span the photo, and the [N] IoUs that SAM expects of them.
        With `alternatives`, a second dimension holds three masks for each prompt, such as a part and the whole.
        """
        in_pixels = torch.as_tensor(prompts * self.side, dtype=torch.float32, device=self.positions.device)
        answers = [self._decode(encoding, some, alternatives) for some in in_pixels.split(PROMPTS_AT_ONCE)]
        logits, qualities = (torch.cat(parts).squeeze(1).float() for parts in zip(*answers, strict=True))
        return logits, qualities

    def _decode(self, encoding: Encoding, prompts: Tensor, alternatives: bool) -> tuple[Tensor, Tensor]:
        *finer_maps, coarsest_map = encoding.maps
        if prompts.shape[1] == 4:
            tokens, no_mask = self.model.prompt_encoder(None, None, prompts[None], None)
        else:
            is_on_thing = prompts.new_ones(1, len(prompts), 1, dtype=torch.int)
            tokens, no_mask = self.model.prompt_encoder(prompts[None, :, None], is_on_thing, None, None)
        inputs = (each.to(coarsest_map.dtype) for each in (self.positions, tokens, no_mask))
        logits, qualities, *_ = self.model.mask_decoder(
            coarsest_map, *inputs, multimask_output=alternatives, high_resolution_features=finer_maps
        )
        return logits[0], qualities[0]


def _config_at(folder: Path, side: int) -> Sam2Config:
    """Return the config of a checkpoint's model for stills, at another size than the one that it was trained at."""
    saved = read_json(folder / CONFIG)
    return Sam2Config(
        vision_config=saved["vision_config"] | {"backbone_feature_sizes": [[side // each] * 2 for each in STRIDES]},
        prompt_encoder_config=saved["prompt_encoder_config"] | {"image_size": side},
        mask_decoder_config=saved["mask_decoder_config"],
    )
