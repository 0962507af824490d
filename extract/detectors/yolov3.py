"""YOLOv3 as a detector. Each cell is a candidate, with the box of its most confident prior and all scales' features."""

from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d
from torchvision.ops import DeformConv2d, box_convert

from arca.cache import ArcaError
from arca.cache.settings import DetectorSettings
from arca.extract.coco import CLASSES
from arca.extract.detectors.base import Candidates
from arca.extract.detectors.darknet import STRIDES, WIDTHS, Conv, Darknet
from arca.extract.detectors.network import DetectorNetwork
from arca.extract.detectors.yolo_weights import load_darknet, load_refclip
from arca.extract.runtime.framing import Letterboxed
from arca.extract.runtime.network import IMAGENET, UNNORMALISED, Normalise, Statistics, within_photo

Priors = Sequence[tuple[int, int]]  # widths and heights in the input's pixels
DARKNET_PRIORS = ([(116, 90), (156, 198), (373, 326)], [(30, 61), (62, 45), (59, 119)], [(10, 13), (16, 30), (33, 23)])
REFCLIP_PRIORS = [(116, 90), (156, 198), (121, 240), (128, 128)]
VALUES, OBJECTNESS = 5 + len(CLASSES), 4  # per prior: the box, objectness, then the classes
PADDING_GREY = 127


def decode(logits: Tensor, priors: Priors, stride: int) -> Tensor:
    """[P, cells, priors, (cx, cy, w, h in pixels, objectness, classes)] from [P, priors, VALUES, rows, columns]."""
    rows, columns = (torch.arange(side, device=logits.device) for side in logits.shape[-2:])
    logits = logits.flatten(3).permute(0, 3, 1, 2)
    centres = stride * (logits[..., :2].sigmoid() + torch.cartesian_prod(rows, columns).flip(1)[:, None])
    return torch.cat([centres, logits[..., 2:4].exp() * logits.new_tensor(priors), logits[..., 4:].sigmoid()], -1)


class PlainHead(nn.Module):
    def __init__(self, width: int, priors: Priors, stride: int) -> None:
        super().__init__()
        self.priors, self.stride = priors, stride
        self.conv = nn.Conv2d(width, len(priors) * VALUES, 1)

    def forward(self, features: Tensor) -> Tensor:
        return decode(self.conv(features).unflatten(1, (-1, VALUES)), self.priors, self.stride)


class GuidedHead(nn.Module):
    """RefCLIP's: a first guess at each prior's size steers a deformable convolution. The names are its file's."""

    def __init__(self, width: int, priors: Priors, stride: int) -> None:
        super().__init__()
        self.priors, self.stride, count = priors, stride, len(priors)
        self.guide_wh = nn.Conv2d(width, 2 * count, 1)
        self.conv_offset = nn.Conv2d(2 * count, 2 * 9 * count, 1, groups=count)
        self.dconv = DeformConv2d(width, width, 3, padding=1)
        self.conv = nn.Conv2d(width, count * VALUES, 1)

    def forward(self, features: Tensor) -> Tensor:
        guide = self.guide_wh(features)
        logits = self.conv(self.dconv(features, self.conv_offset(guide))).unflatten(1, (-1, VALUES))
        logits[:, :, 2:4] += guide.unflatten(1, (-1, 2))
        return decode(logits, self.priors, self.stride)


class Yolo(DetectorNetwork):
    def __init__(
        self, network: Darknet, statistics: Statistics, settings: DetectorSettings, device: torch.device
    ) -> None:
        super().__init__()
        if settings.size % STRIDES[0]:
            raise ArcaError(f"YOLOv3 needs a --size that is a multiple of {STRIDES[0]}, not {settings.size}.")
        self.model, self.normalise = network, Normalise(*statistics)
        self.framing = Letterboxed(side=settings.size, centred=True, grey=PADDING_GREY)
        self.heads = [layer for layer in network.modules() if isinstance(layer, PlainHead | GuidedHead)]
        self.to(device).requires_grad_(False)

    def body(self) -> nn.Module:
        return nn.ModuleList(layer for layer in self.model.modules() if isinstance(layer, Conv))

    def scales(self, inputs: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Each scale's features, and each head's decoded output."""
        maps = [features.float() for features in self.model(inputs)]
        return maps, [head(features) for head, features in zip(self.heads, maps, strict=False)]

    def forward(self, pixels: Tensor, places_xywh: Tensor) -> Candidates:
        maps, outputs = self.scales(self.normalise(pixels))
        features = torch.cat([_all_scales(maps, like=own) for own in maps[: len(outputs)]], 1)
        cells = torch.cat(outputs, 1)
        best = cells.take_along_dim(cells[..., OBJECTNESS].argmax(2)[..., None, None], 2)[:, :, 0]
        boxes_xyxy = within_photo(box_convert(best[..., :4], "cxcywh", "xyxy"), places_xywh)
        return Candidates(features, boxes_xyxy, self.objectness(cells[..., OBJECTNESS]), best[..., 5:].argmax(-1))

    def objectness(self, of_priors: Tensor) -> Tensor:
        return of_priors.amax(-1)


class DarknetYolo(Yolo):
    """All three heads propose, since each was trained on objects of its own size only."""

    def __init__(self, path: Path, settings: DetectorSettings, device: torch.device) -> None:
        with torch.device("meta"):
            network = Darknet(list(map(PlainHead, WIDTHS, DARKNET_PRIORS, STRIDES)), pooling=False)
        load_darknet(network, path)
        super().__init__(network, UNNORMALISED, settings, device)


class RefClipYolo(Yolo):
    """As in RefCLIP, only the coarsest head proposes, and a cell is ranked by the mean over its priors."""

    def __init__(self, path: Path, settings: DetectorSettings, device: torch.device) -> None:
        with torch.device("meta"):
            head = GuidedHead(WIDTHS[0], REFCLIP_PRIORS, STRIDES[0])
            network = Darknet([head, None, None], pooling=True)
        load_refclip(network, head, path)
        super().__init__(network, IMAGENET, settings, device)

    def objectness(self, of_priors: Tensor) -> Tensor:
        return of_priors.mean(-1)


def _all_scales(maps: Sequence[Tensor], like: Tensor) -> Tensor:
    """[P, cells, C] for one map's cells: the mean of the finer cells within each, and the coarser cell around it."""
    rows, columns = like.shape[2:]
    return torch.cat([adaptive_avg_pool2d(each, (rows, columns)) for each in maps], 1).flatten(2).mT
