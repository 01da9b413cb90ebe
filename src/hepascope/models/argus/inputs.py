"""From a patient's stored windows to the arrays that ARGUS reads."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
import pandas as pd

from hepascope.models.argus.cache import derived
from hepascope.models.cases import Case
from hepascope.nuclei.graphs import propagated
from hepascope.nuclei.nodes import NODE_FEATURES, cell_graph
from hepascope.nuclei.stored import SlideWindows
from hepascope.runtime.cores import cpu_count
from hepascope.slides.regions import Box
from hepascope.slides.windows import WINDOW_UM

VIEWS = ("macro", "meso")  # as stored
NODES_PER_WINDOW = 128

# Reading a window's nuclei decodes its eight neighbours' too, so windows are read in squares of this many a side.
_BLOCK_WINDOWS = 8
_MOST_THREADS = 4  # they share the interpreter, so more gain nothing


@dataclass(frozen=True)
class Windows:
    """Some or all windows of one patient. A stream that the model does not use is empty along its second axis."""

    views: np.ndarray  # (windows, views, encoder width)
    nodes: np.ndarray  # (windows, nodes, node features + 1), as `node_sample` gives them

    def __len__(self) -> int:
        return len(self.views)


@dataclass(frozen=True)
class Reader:
    views: np.ndarray  # positions in VIEWS
    geometry: bool

    def whole(self, case: Case) -> Windows:
        return self._read(case, np.arange(window_count(case)), lambda nodes, rows: nodes[rows])

    def sample(self, case: Case, windows: int, nodes: int, random: np.random.Generator) -> Windows:
        """At most `windows` windows, and of each `nodes` of its kept nodes, drawn with replacement."""

        def draw(kept: np.ndarray, rows: np.ndarray) -> np.ndarray:
            counts = np.count_nonzero(kept[rows, :, -1], axis=1)
            return kept[rows[:, None], (random.random((len(rows), nodes)) * counts[:, None]).astype(int)]

        return self._read(case, np.sort(random.permutation(window_count(case))[:windows]), draw)

    def _read(self, case: Case, rows: np.ndarray, pick: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> Windows:
        slides = list(by_slide(case, rows))
        views = np.concatenate([derived(slide, both_views)[own[:, None], self.views] for slide, own in slides])
        if not self.geometry:
            return Windows(views, np.empty((len(rows), 0, len(NODE_FEATURES) + 1), np.float16))
        return Windows(views, np.concatenate([pick(derived(slide, node_samples), own) for slide, own in slides]))


def window_count(case: Case) -> int:
    return sum(len(slide.xy_um) for slide in case.windows)


def by_slide(case: Case, rows: np.ndarray) -> Iterator[tuple[SlideWindows, np.ndarray]]:
    """Each slide, with those of a case's ascending `rows` that fall in it, counted from its own first window."""
    for slide in case.windows:
        count = len(slide.xy_um)
        yield slide, rows[(rows >= 0) & (rows < count)]
        rows = rows - count


def both_views(slide: SlideWindows) -> np.ndarray:
    """(windows, 2, encoder width)"""
    return slide.views.read().reshape(len(slide.xy_um), len(VIEWS), -1)


def node_samples(slide: SlideWindows) -> np.ndarray:
    return map_windows(slide, lambda nuclei, _: node_sample(nuclei))


def node_sample(nuclei: pd.DataFrame) -> np.ndarray:
    """(NODES_PER_WINDOW, node features + 1): ÂX of the whole window's graph, at a fixed random sample of its nodes.

    A row holds ÂX / Â1 and then Â1, which lets any model apply Â to its own standardisation of X afterwards.
    Rows past the window's last node are zero.
    """
    graph = cell_graph(nuclei)
    count = len(graph.features)
    sums = propagated(graph.edges, np.column_stack([graph.features, np.ones(count, np.float32)]))
    sums = sums[np.random.default_rng(count).permutation(count)[:NODES_PER_WINDOW]]
    sums[:, :-1] /= sums[:, -1:]
    return np.pad(sums, ((0, NODES_PER_WINDOW - len(sums)), (0, 0))).astype(np.float16)


def map_windows(slide: SlideWindows, summarise: Callable[[pd.DataFrame, Box], np.ndarray]) -> np.ndarray:
    """What `summarise` makes of each window's nuclei and box, stacked in the windows' order."""
    file, boxes = slide.nuclei_file, [slide.box(window) for window in range(len(slide.xy_um))]

    def summarise_block(windows: np.ndarray) -> dict[int, np.ndarray]:
        corners = np.array([boxes[window] for window in windows])
        nuclei = file.read(Box(*corners[:, :2].min(axis=0).tolist(), *corners[:, 2:].max(axis=0).tolist()))
        xy_um = nuclei[["x_um", "y_um"]].to_numpy()
        return {window: summarise(nuclei[boxes[window].holds(xy_um)], boxes[window]) for window in windows}

    block = np.unique(slide.xy_um // (_BLOCK_WINDOWS * WINDOW_UM), axis=0, return_inverse=True)[1]
    blocks = [np.flatnonzero(block == number) for number in range(block.max() + 1)]
    with ThreadPoolExecutor(min(cpu_count(), _MOST_THREADS)) as pool:
        summaries = {window: summary for done in pool.map(summarise_block, blocks) for window, summary in done.items()}
    return np.stack([summaries[window] for window in range(len(boxes))])
