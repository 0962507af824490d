"""Linear models on frozen features. With a few examples of each class, they generalise better than deeper ones."""

from typing import NamedTuple

import numpy as np

LOGISTIC_STEPS = 30


class Linear(NamedTuple):
    """An affine map from [..., inputs] to [..., outputs]."""

    weights: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features @ self.weights + self.bias


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-9)


def softmax(logits: np.ndarray) -> np.ndarray:
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return odds / odds.sum(-1, keepdims=True)


def balanced(labels: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
    """Scale the rows' weights so that each label has the same share of a total of 1."""
    weights = np.ones(len(labels)) if weights is None else weights
    return weights / np.bincount(labels, weights)[labels] / len(np.unique(labels))


def ridge(features: np.ndarray, targets: np.ndarray, weights: np.ndarray, penalty: float) -> Linear:
    """Fit weighted least squares, with a penalty on the squared coefficients."""
    weights = (weights / weights.sum()).astype(np.float32)
    feature_mean, target_mean = weights @ features, weights @ targets
    centred = features - feature_mean
    weighted = centred.T * weights
    coefficients = _solve(weighted @ centred, penalty, weighted @ (targets - target_mean))
    return Linear(coefficients, (target_mean - feature_mean @ coefficients).astype(np.float32))


def discriminant(features: np.ndarray, labels: np.ndarray, count: int, shrinkage: float) -> Linear:
    """Fit the logits of linear discriminant analysis. A label that has no row gets the mean of all.

    The classes share one covariance, so what varies within any of them is discounted for all. `shrinkage` is added to
    it, as a multiple of its mean variance.
    """
    centre = features.mean(0)
    is_member = np.eye(count, dtype=np.float32)[labels]
    means = is_member.T @ (features - centre) / is_member.sum(0).clip(min=1)[:, None]
    residuals = features - centre - means[labels]
    coefficients = _solve(residuals.T @ residuals / len(labels), shrinkage * residuals.var() + 1e-9, means.T)
    return Linear(coefficients, -((centre + means / 2) * coefficients.T).sum(1))


def logistic(features: np.ndarray, labels: np.ndarray, count: int, weights: np.ndarray, penalty: float) -> Linear:
    """Fit the logits of weighted multinomial logistic regression, with a penalty on the squared coefficients."""
    import torch

    inputs, targets = torch.as_tensor(features), torch.as_tensor(labels)
    shares = torch.as_tensor(weights / weights.sum(), dtype=inputs.dtype)
    coefficients, bias = torch.zeros(inputs.shape[1], count, requires_grad=True), torch.zeros(count, requires_grad=True)
    optimiser = torch.optim.LBFGS([coefficients, bias], max_iter=LOGISTIC_STEPS, line_search_fn="strong_wolfe")

    def loss() -> torch.Tensor:
        optimiser.zero_grad()
        errors = torch.nn.functional.cross_entropy(inputs @ coefficients + bias, targets, reduction="none")
        total = errors @ shares + penalty * coefficients.square().sum()
        total.backward()
        return total

    optimiser.step(loss)
    return Linear(coefficients.detach().numpy(), bias.detach().numpy())


def _solve(covariance: np.ndarray, added_variance: float, targets: np.ndarray) -> np.ndarray:
    return np.linalg.solve(covariance + added_variance * np.eye(len(covariance)), targets).astype(np.float32)
