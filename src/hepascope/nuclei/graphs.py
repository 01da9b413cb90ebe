"""ARGUS's cell graph: each nucleus is joined to its 8 nearest neighbours within 54.9 µm."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

NEIGHBOURS = 8
MAX_DISTANCE_UM = 54.9


def cell_edges(xy_um: np.ndarray, neighbours: int = NEIGHBOURS, max_distance_um: float = MAX_DISTANCE_UM) -> np.ndarray:
    """(2, E) sources and targets, sorted. An edge that either end chooses is listed both ways; there are no loops."""
    return edges_to(nearest_others(xy_um, neighbours, max_distance_um)[1])


def nearest_others(xy_um: np.ndarray, neighbours: int, max_distance_um: float) -> tuple[np.ndarray, np.ndarray]:
    """(N, neighbours) distances and rows, nearest first. A missing neighbour is infinitely far, in row N."""
    tree = KDTree(xy_um, balanced_tree=False)
    distance_um, rows = tree.query(xy_um, neighbours + 1, distance_upper_bound=max_distance_um)
    # Among nuclei at one spot, a nucleus need not be its own nearest.
    others = np.where(rows[:, 1:] == np.arange(len(rows))[:, None], rows[:, :1], rows[:, 1:])
    return distance_um[:, 1:], others


def edges_to(nearest: np.ndarray) -> np.ndarray:
    """As `cell_edges`, from the rows that `nearest_others` gives."""
    count = len(nearest)
    found = nearest < count
    sources, targets = np.nonzero(found)[0], nearest[found]
    pairs = np.sort(np.concatenate([sources * count + targets, targets * count + sources]))
    return np.stack(np.divmod(pairs[np.diff(pairs, prepend=-1) > 0], max(count, 1)))


def adjacency(edges: np.ndarray, count: int) -> csr_array:
    """(count, count), with a one for each of the sorted `edges`."""
    sources, targets = edges
    starts = np.searchsorted(sources, np.arange(count + 1))
    return csr_array((np.ones(len(targets), np.float32), targets, starts), shape=(count, count))


def propagated(edges: np.ndarray, values: np.ndarray) -> np.ndarray:
    """D^-½ (A + I) D^-½ `values`: the part of a graph convolution that has no parameters."""
    weight = (1 + np.bincount(edges[0], minlength=len(values)).astype(np.float32)[:, None]) ** -0.5
    weighted = weight * values
    return weight * (adjacency(edges, len(values)) @ weighted + weighted)
