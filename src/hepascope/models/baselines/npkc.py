"""A reconstruction of NPKC-MIL (Wang and Yuan, 2024), whose network is not published.

It is CLAM on ARGUS's windows. The windows that CLAM selects must also be told apart with their cell graphs, which act
in training only.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from torch import nn

from hepascope.features.bags import Bag
from hepascope.models.argus.cache import derived
from hepascope.models.argus.inputs import VIEWS, both_views, by_slide, map_windows
from hepascope.models.argus.streams import Scaling
from hepascope.models.bag_model import BagNetwork, Stage
from hepascope.models.baselines.clam import SIZES, ClamNetwork, ClamSb, Instances
from hepascope.models.batches import Batch
from hepascope.models.cases import Case
from hepascope.nuclei.graphs import cell_edges, propagated
from hepascope.nuclei.nodes import NODE_FEATURES, OWN_MEASURES, cell_graph
from hepascope.nuclei.stored import SlideWindows
from hepascope.slides.regions import Box

GRAPH_WIDTH = {"compact": 16, "paper": 64}
NODES, NEIGHBOURS = 64, 5
MEASURES = (*OWN_MEASURES, "crowd_distance_mean_um", "crowd_distance_sd_um")
PATCH_WEIGHT, NUCLEI_WEIGHT = 0.2, 0.1


def central_graph(nuclei: pd.DataFrame, box: Box) -> np.ndarray:
    """(NODES, measures + NODES): the nuclei nearest a window's centre, with their rows of Â. Spare rows are zero."""
    offsets_um = nuclei[["x_um", "y_um"]].to_numpy() - np.reshape(box, (2, 2)).mean(axis=0)
    # Those further out are measured too, so that the nuclei at the rim have their crowd.
    graph = cell_graph(nuclei.iloc[np.argsort(np.hypot(*offsets_um.T), kind="stable")[: 3 * NODES]])
    measures = graph.features[:NODES, [NODE_FEATURES.index(name) for name in MEASURES]]
    edges = cell_edges(graph.xy_um[:NODES], NEIGHBOURS, np.inf)
    rows = np.hstack([measures, propagated(edges, np.eye(len(measures), NODES))])
    return np.pad(rows, ((0, NODES - len(rows)), (0, 0))).astype(np.float16)


def central_graphs(slide: SlideWindows) -> np.ndarray:
    return map_windows(slide, central_graph)


def graphs_of(case: Case, rows: np.ndarray) -> np.ndarray:
    return np.concatenate([derived(slide, central_graphs)[own] for slide, own in by_slide(case, rows)])


class NucleiNetwork(nn.Module):
    """Two graph convolutions and the mean over the nuclei. A window without nuclei gives zeros."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.scaling = Scaling(len(MEASURES))
        self.layers = nn.ModuleList([nn.Linear(len(MEASURES), width), nn.Linear(width, width)])

    def fit_scaling(self, train: Sequence[Batch]) -> None:
        graphs = (graphs_of(*patient) for batch in train for patient in zip(batch.cases, batch.rows, strict=True))
        self.scaling.fit(each[each.any(axis=2), : len(MEASURES)] for each in graphs)

    def forward(self, graphs: torch.Tensor) -> torch.Tensor:
        """A `central_graph` for each window in, (windows, width) out."""
        measures, adjacency = graphs.split([len(MEASURES), NODES], dim=2)
        nodes, is_node = self.scaling(measures), adjacency.diagonal(dim1=1, dim2=2).sign()[:, :, None]
        for layer in self.layers:
            nodes = layer(adjacency @ nodes).relu_()
        return (nodes * is_node).sum(1) / is_node.sum(1).clamp(min=1)


class NpkcNetwork(ClamNetwork):
    def __init__(self, width: int, outputs: int, hidden: int, attention: int, graph_width: int) -> None:
        super().__init__(width, outputs, hidden, attention)
        self.nuclei = NucleiNetwork(graph_width)
        # The heads see the window's embedding too, or else the nuclei could teach the slide's classifier nothing.
        self.nuclei_heads = nn.Linear(hidden + graph_width, 2 * outputs)

    def instance_loss(self, selected: torch.Tensor, instances: Instances, batch: Batch) -> torch.Tensor:
        assert self.instance_heads
        windows, of_instance = instances.tiles.unique(return_inverse=True)
        chosen = batch.where(torch.bincount(windows, minlength=sum(batch.sizes)) > 0)
        graphs = np.concatenate([graphs_of(*patient) for patient in zip(chosen.cases, chosen.rows, strict=True)])
        joined = torch.cat([selected, self.nuclei(torch.from_numpy(graphs).to(selected))[of_instance]], dim=1)
        of_patches, of_nuclei = instances.loss(self.instance_heads(selected)), instances.loss(self.nuclei_heads(joined))
        return PATCH_WEIGHT * of_patches + NUCLEI_WEIGHT * of_nuclei


class Npkc(ClamSb):
    """Survival has no classes to select windows for, and there it is CLAM."""

    def build(self, width: int) -> BagNetwork:
        if self.task.name == "survival":
            return super().build(width)
        return NpkcNetwork(width, self.task.outputs, *SIZES[self.settings.preset], GRAPH_WIDTH[self.settings.preset])

    def seen(self, case: Case) -> Case:
        """The study's bags if their rows are windows, and else the windows' meso view."""
        of_windows = any(bag.space.bag != "tiles" for bag in case.bags)
        return case if of_windows else replace(case, bags=tuple(map(_meso, case.windows)))

    def stages(self, width: int, train: Sequence[Batch]) -> Iterator[Stage]:
        network = self.build(width)
        if isinstance(network, NpkcNetwork):
            network.nuclei.fit_scaling(train)
        yield network, network.loss


def _meso(slide: SlideWindows) -> Bag:
    view, both = VIEWS.index("meso"), slide.views
    mean, variance = (each.reshape(len(VIEWS), -1)[view] for each in (both.mean, both.variance))
    return replace(both, mean=mean, variance=variance, kept=derived(slide, both_views)[:, view])
