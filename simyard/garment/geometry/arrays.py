"""Array types and shared NumPy geometry routines."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.floating]
IndexArray = NDArray[np.integer]
BoolArray = NDArray[np.bool_]


class Surface(NamedTuple):
    """A triangle mesh: positions of shape (vertex_count, 3), and vertex indices of shape (face_count, 3)."""

    vertices: FloatArray
    faces: IndexArray


def compute_norms(vectors: FloatArray) -> FloatArray:
    """Return the Euclidean norms along the last axis."""
    lengths: FloatArray = np.sqrt(np.einsum("...i,...i", vectors, vectors))
    return lengths


def cross_2d(a: FloatArray, b: FloatArray) -> FloatArray:
    """Return the z components of the cross products of 2D vectors, shape (..., 2)."""
    return a[..., 0] * b[..., 1] - a[..., 1] * b[..., 0]


def compute_signed_area(polygon: FloatArray) -> float:
    """Return the area of a closed 2D polygon, positive if it is counter-clockwise."""
    offsets = polygon - polygon[0]
    return float(cross_2d(offsets[:-1], offsets[1:]).sum() / 2)


def get_face_edges(faces: IndexArray) -> IndexArray:
    """Return each triangle's edges as vertex pairs, shape (face_count, 3, 2). Edge k is opposite corner k."""
    return faces[:, [[1, 2], [2, 0], [0, 1]]]


def sum_by_group(group_indices: IndexArray, values: FloatArray, group_count: int) -> FloatArray:
    """Sum the rows of `values` by `group_indices`, giving shape (group_count, column_count)."""
    return np.stack([np.bincount(group_indices, column, group_count) for column in values.T], axis=1)


def label_components(node_count: int, edges: IndexArray) -> IndexArray:
    """Label each node with the lowest node index in its connected component. `edges` has shape (n, 2)."""
    labels = np.arange(node_count)
    while (labels[edges[:, 0]] != labels[edges[:, 1]]).any():
        edge_labels = labels[edges]
        np.minimum.at(labels, edge_labels.max(axis=1), edge_labels.min(axis=1))
        labels = labels[labels]
    while (labels != labels[labels]).any():
        labels = labels[labels]
    return labels


def compute_stable_order(keys: IndexArray) -> IndexArray:
    """Return the stable argsort of non-negative int64 keys. Embedding the index is several times faster."""
    index_bits = len(keys).bit_length()
    order: IndexArray = np.sort(keys << index_bits | np.arange(len(keys))) & ((1 << index_bits) - 1)
    return order
