"""PLAED's losses. Boxes are fractions of the photo."""

from torch import Tensor

from arca.cache.boxes import IOU_THRESHOLD, iou
from arca.train.model.plaed.batches import PlaedOutput, Targets
from arca.train.model.plaed.focus import middle_cells
from arca.train.recipes import PlaedRecipe

FOCUS_CELLS = 6  # nearest the middle, which learn the box too


def plaed_losses(output: PlaedOutput, targets: Targets, recipe: PlaedRecipe, progress: float) -> dict[str, Tensor]:
    """Compute the weighted terms whose sum is the loss. `progress` goes from 0 to 1 during a fit."""
    true_xyxy = targets.boxes_xyxy
    overlap = iou(output.boxes_xyxy.detach(), true_xyxy)
    weights = targets.weights * informativeness(overlap, recipe.informative_samples * progress)
    terms = {name: (weights * term).mean() for name, term in regression(output.boxes_xyxy, true_xyxy, recipe).items()}
    if output.focus is None or output.cell_boxes_xyxy is None:  # then a head of its own gives the confidence
        terms["confidence"] = (output.confidence - (overlap > IOU_THRESHOLD).float()).square().mean()
    else:
        middle = middle_cells(true_xyxy, recipe.cells)
        terms["focus"] = -recipe.cell_weight * (weights * (middle * output.focus).sum(1)).mean()
        shares, best = middle.topk(min(FOCUS_CELLS, middle.shape[1]))
        seen = output.cell_boxes_xyxy.take_along_dim(best[..., None], 1)
        l1, giou = regression(seen, true_xyxy[:, None], recipe).values()
        terms["cell_boxes"] = recipe.cell_weight * (weights * (shares * (l1 + giou)).sum(1)).mean()
    return terms


def regression(boxes_xyxy: Tensor, true_xyxy: Tensor, recipe: PlaedRecipe) -> dict[str, Tensor]:
    """Compute L1 on the centre and the sides, and GIoU, of [..., 4] boxes, broadcast."""
    top_left, bottom_right = (boxes_xyxy - true_xyxy).chunk(2, -1)
    return {
        "l1": recipe.l1_weight * ((top_left + bottom_right).abs() / 2 + (bottom_right - top_left).abs()).sum(-1),
        "giou": recipe.giou_weight * (1 - generalised_iou(boxes_xyxy, true_xyxy)),
    }


def informativeness(overlap: Tensor, strength: float) -> Tensor:
    """Informative sample learning: a weight for each of [B] samples that grows with its error. Their mean is 1."""
    weights = 1 + strength * (1 - overlap.detach())
    return weights / weights.mean()


def generalised_iou(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    """Compute GIoU, broadcast. Importing torchvision's would add seconds to the start of every fit."""
    overlap = iou(first_xyxy, second_xyxy)
    areas = sum((box[..., 2:] - box[..., :2]).prod(-1) for box in (first_xyxy, second_xyxy))
    hull = first_xyxy[..., 2:].maximum(second_xyxy[..., 2:]) - first_xyxy[..., :2].minimum(second_xyxy[..., :2])
    return overlap - 1 + areas / (1 + overlap) / hull.prod(-1)
