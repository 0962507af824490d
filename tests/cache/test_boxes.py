import numpy as np
import torch
from torchvision.ops import box_iou

from arca.cache.boxes import fit_into_photo, iou, xywh_to_xyxy, xyxy_to_xywh


def test_conversions():
    assert xywh_to_xyxy(np.array([10, 20, 30, 5])).tolist() == [10, 20, 40, 25]
    assert xyxy_to_xywh(np.array([10, 20, 40, 25])).tolist() == [10, 20, 30, 5]


def test_iou_is_torchvisions_in_numpy_and_in_torch():
    boxes = xywh_to_xyxy(np.random.default_rng(0).uniform(1, 50, (30, 4)))
    tensor = torch.from_numpy(boxes)
    np.testing.assert_allclose(iou(boxes[:, None], boxes), box_iou(tensor, tensor), atol=1e-6)
    torch.testing.assert_close(iou(tensor[:, None], tensor), box_iou(tensor, tensor))


def test_fitted_boxes_lie_inside_the_photo_and_survive_being_written_out():
    fitted = fit_into_photo(np.random.default_rng(0).uniform(-200, 900, (500, 4)), (637, 411))
    written = xyxy_to_xywh(fitted).tolist()
    assert all(x >= 0 and y >= 0 and w >= 1 and h >= 1 and x + w <= 637 and y + h <= 411 for x, y, w, h in written)
    assert np.array_equal(xywh_to_xyxy(np.round(written, 3)), fitted)
