"""The features of a cell graph's nodes: each nucleus's own measures, its type, and its neighbourhood."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from hepascope.nuclei.columns import MEASURES
from hepascope.nuclei.graphs import MAX_DISTANCE_UM, NEIGHBOURS, adjacency, edges_to, nearest_others

GRAPH_TYPES = ("tumour", "inflammatory", "stromal", "epithelial")
CROWD = 10
# A slide's angle on the glass says nothing about the patient. How a nucleus lies against its neighbours does.
OWN_MEASURES = tuple(name for name in MEASURES if name != "orientation_deg")
NODE_FEATURES = (
    *OWN_MEASURES,
    *(f"is_{name}" for name in GRAPH_TYPES),
    "nearest_distance_um",
    "crowd_distance_mean_um",
    "crowd_distance_sd_um",
    "crowd_one_sided",  # 1 when all lie in one direction, as seen from the rim of a nest or the wall of a duct
    "crowd_in_line",  # 1 when all lie on one line, as along a plate
    "degree",
    "alignment",
    *(f"neighbours_{name}" for name in GRAPH_TYPES),
)


@dataclass(frozen=True)
class CellGraph:
    rows: np.ndarray  # (N,) where each node is in the table of nuclei
    xy_um: np.ndarray  # (N, 2)
    features: np.ndarray  # (N, len(NODE_FEATURES)) float32, not standardised
    edges: np.ndarray  # (2, E), as `cell_edges` gives them


def cell_graph(nuclei: pd.DataFrame) -> CellGraph:
    """The graph of one window's nuclei. As in ARGUS, dead and untyped nuclei are left out. It may have no node."""
    codes = pd.Categorical(nuclei["type"]).set_categories(GRAPH_TYPES).codes
    rows = np.flatnonzero(codes >= 0)
    numbers = nuclei[["x_um", "y_um", "orientation_deg", *OWN_MEASURES]].to_numpy()[rows]
    xy_um, orientation_deg, measures = numbers[:, :2].astype(float), numbers[:, 2], numbers[:, 3:]
    is_type = codes[rows, None] == np.arange(len(GRAPH_TYPES))
    distance_um, nearest = nearest_others(xy_um, CROWD, MAX_DISTANCE_UM)
    edges = edges_to(nearest[:, :NEIGHBOURS])
    degree = np.bincount(edges[0], minlength=len(rows))

    # Doubled, the angles of two axes agree when the axes are parallel.
    angle = 2 * np.radians(orientation_deg)
    axis = np.column_stack([np.cos(angle), np.sin(angle)])
    around = adjacency(edges, len(rows)) @ np.column_stack([axis, is_type]) / degree.clip(min=1)[:, None]
    crowd = _crowd(xy_um, distance_um, nearest)
    features = [measures, is_type, *crowd, degree, (axis * around[:, :2]).sum(axis=1), around[:, 2:]]
    return CellGraph(rows, xy_um, np.column_stack(features).astype(np.float32), edges)


def _crowd(xy_um: np.ndarray, distance_um: np.ndarray, nearest: np.ndarray) -> list[np.ndarray]:
    """How far a nucleus's nearest neighbours are, and how their directions are spread."""
    points = np.append(xy_um[:, 0] + 1j * xy_um[:, 1], 0)
    # A missing neighbour is infinitely far, and so has no direction.
    directions = (points[nearest] - points[:-1, None]) * (1 / distance_um.clip(min=1e-6))
    found = np.isfinite(distance_um).sum(axis=1).clip(min=1)
    crowd_um = distance_um.clip(max=MAX_DISTANCE_UM)
    spreads = [abs(each.sum(axis=1)) / found for each in (directions, directions * directions)]
    return [crowd_um[:, 0], crowd_um.mean(axis=1), crowd_um.std(axis=1), *spreads]
