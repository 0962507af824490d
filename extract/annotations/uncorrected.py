"""Knowing predictions that are passed off as the truth, by their boxes. ARCA's are always among its anchors."""

import numpy as np

from arca.cache.boxes import xyxy_to_xywh

DECIMALS_PIXELS = 0.11  # what rounding to a tenth of a pixel can move a corner by, as x plus width
CONVENTION_PIXELS = 1.5  # and what counting from one, or clipping to the last pixel, can
ROUNDED_SHARE, CONVENTION_SHARE = 0.1, 0.9  # more than chance explains
FEW = 3  # boxes that someone may have nudged


def are_unchanged(true_xyxy: np.ndarray, predicted_xyxy: np.ndarray) -> np.ndarray:
    """Whether each of [B, 4] boxes is one of its row's [B, K, 4] predictions, however a tool has rounded it.

    People's boxes do come within a pixel of a good detector's now and then. So coarser agreement counts only where
    many boxes show it.
    """
    by_corners = np.abs(predicted_xyxy - true_xyxy[:, None]).max(2)
    by_sides = np.abs(xyxy_to_xywh(predicted_xyxy) - xyxy_to_xywh(true_xyxy)[:, None]).max(2)
    gaps = np.minimum(by_corners, by_sides).min(1)
    is_exact, is_near = gaps <= DECIMALS_PIXELS, gaps < CONVENTION_PIXELS
    is_rounded = (gaps < 1) & (true_xyxy % 1 == 0).all(1)
    if is_near.sum() > CONVENTION_SHARE * len(gaps) and (is_near & ~is_exact).sum() > FEW:
        return is_near
    return is_exact | (is_rounded & (is_rounded.sum() > ROUNDED_SHARE * len(gaps)))
