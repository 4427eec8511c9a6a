"""The losses: SIGReg as in arXiv 2605.26379, VICReg, InfoNCE, and the user's."""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from simyard.errors import InputError
from simyard.reacher.config import RESERVED_LOG_NAMES
from simyard.runtime.entry_points import load_entry_point

LossTerms = dict[str, Tensor]
"""Scalars by name. `total` is minimized, and all are logged."""
Objective = Callable[[Tensor, Tensor], LossTerms]
"""Takes embeddings of shape (2, pairs, dims), and SIGReg's random directions."""

_KNOT_COUNT = 17
_LAST_KNOT = 3.0
_VICREG_EPSILON = 1e-4


def compute_alignment_loss(views: Tensor) -> Tensor:
    """Return the mean squared distance of each view from its pair's mean, for shape (2, pairs, dims)."""
    return functional.mse_loss(views[0], views[1]) / 4


class _CharacteristicFunction(torch.autograd.Function):
    """The means over rows of the cosine and sine of `projections[:, None] * knots`.

    Its backward pass reuses the forward pass's cosines and sines, which autograd would compute again.
    """

    @staticmethod
    def forward(context: Any, projections: Tensor, knots: Tensor) -> tuple[Tensor, Tensor]:
        phases = projections[:, None] * knots
        cosines, sines = phases.cos(), phases.sin_()
        context.save_for_backward(cosines, sines, knots)
        return cosines.mean(0), sines.mean(0)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        cosines, sines, knots = context.saved_tensors
        real_weights, imaginary_weights = (gradient * knots / len(sines) for gradient in gradients)
        return (cosines * imaginary_weights).addcmul_(sines, real_weights, value=-1).sum(1), None


def compute_sigreg_loss(views: Tensor, directions: Tensor) -> Tensor:
    """Return the distance between the characteristic functions of a standard normal and of random projections.

    Args:
        views: Embeddings, shape (2, pairs, dims). Both views are pooled.
        directions: Shape (dims, count), of any length.
    """
    projections = views.flatten(0, 1) @ (directions / directions.norm(dim=0))
    # The knot at 0 is left out: every characteristic function is 1 there.
    knots = torch.linspace(0, _LAST_KNOT, _KNOT_COUNT, device=views.device)[1:]
    normal = torch.exp(-knots.square() / 2)
    weights = normal * (2 * _LAST_KNOT / (_KNOT_COUNT - 1))
    weights[-1] /= 2
    real, imaginary = _CharacteristicFunction.apply(projections, knots[:, None])
    return torch.mean(weights @ ((real - normal[:, None]).square() + imaginary.square())) * len(projections)


def compute_vicreg_penalties(views: Tensor) -> tuple[Tensor, Tensor]:
    """Return the variance and covariance terms of VICReg (arXiv 2105.04906), each averaged over the two views."""
    _, pair_count, dims = views.shape
    centred = views - views.mean(dim=1, keepdim=True)
    covariances = centred.mT @ centred / (pair_count - 1)
    variances = covariances.diagonal(dim1=1, dim2=2)
    off_diagonal = covariances - torch.diag_embed(variances)
    return torch.relu(1 - torch.sqrt(variances + _VICREG_EPSILON)).mean(), off_diagonal.square().sum() / (2 * dims)


def compute_infonce_loss(views: Tensor) -> Tensor:
    """Return the symmetric cross-entropy of matching each view to its partner, with logits -|h - h'|² / 2.

    A cosine similarity would discard the length of an embedding, and so one of the two angles.
    """
    first, second = views.unbind()
    logits = first @ second.T - (first.square().sum(1)[:, None] + second.square().sum(1)) / 2
    return -(logits.log_softmax(0) + logits.log_softmax(1)).diagonal().mean() / 2


def create_objective(loss: str, lamb: float) -> Objective:
    """Return the objective that `loss` names: `sigreg`, `vicreg`, `infonce`, or the user's function."""

    def compute_sigreg_terms(views: Tensor, directions: Tensor) -> LossTerms:
        align, sigreg = compute_alignment_loss(views), compute_sigreg_loss(views, directions)
        return {"align": align, "sigreg": sigreg, "total": lamb * sigreg + (1 - lamb) * align}

    def compute_vicreg_terms(views: Tensor, _directions: Tensor) -> LossTerms:
        align, (variance, covariance) = compute_alignment_loss(views), compute_vicreg_penalties(views)
        # Scaled by the number of embeddings, as SIGReg is, so that one range of lambda suits both.
        total = lamb * 2 * views.shape[1] * (variance + covariance) + (1 - lamb) * align
        return {"align": align, "variance": variance, "covariance": covariance, "total": total}

    def compute_infonce_terms(views: Tensor, _directions: Tensor) -> LossTerms:
        return {"total": compute_infonce_loss(views)}

    def compute_user_terms(views: Tensor, _directions: Tensor) -> LossTerms:
        return _validate_user_terms(loss, load_entry_point(loss)(views[0], views[1], lamb))

    built_in = {"sigreg": compute_sigreg_terms, "vicreg": compute_vicreg_terms, "infonce": compute_infonce_terms}
    return built_in.get(loss, compute_user_terms)


def _validate_user_terms(loss: str, value: object) -> LossTerms:
    terms: dict[str, Any] = dict(value) if isinstance(value, Mapping) else {"total": value}
    if "total" not in terms or not all(isinstance(term, Tensor) and not term.ndim for term in terms.values()):
        raise InputError(f"the loss {loss} must return a scalar tensor, or a dict of them that has the key total")
    if reserved_names := [name for name in RESERVED_LOG_NAMES if name in terms]:
        raise InputError(f"the loss {loss} returns a term named {reserved_names[0]}, which the log uses; rename it")
    if not terms["total"].requires_grad:
        raise InputError(f"the loss {loss} has no gradient with respect to the embeddings")
    return terms
