"""Soft comparisons, from 0 to 1. Words such as "red" and "left" have no sharp edge."""

import numpy as np


def above(value: np.ndarray | float, threshold: np.ndarray | float, softness: float) -> np.ndarray:
    """Return how surely `value` exceeds `threshold`. It is 0.5 there, and `softness` is the width of the step."""
    return (1 + np.tanh((value - threshold) / (2 * softness))) / 2  # the logistic function, without overflow


def about(value: np.ndarray, target: np.ndarray | float, tolerance: float) -> np.ndarray:
    """Return how near `value` is to `target`. It is 1 there, and 1/e at a distance of `tolerance`."""
    return np.exp(-np.square((value - target) / tolerance).clip(max=30))
