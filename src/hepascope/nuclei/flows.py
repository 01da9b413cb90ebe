"""From the compact network's maps to nuclei: pixels follow the flow, and those that meet are one nucleus."""

from pathlib import Path

import cv2
import numpy as np
import torch

from hepascope.nuclei import compact
from hepascope.nuclei.instances import TYPES, Instances, means
from hepascope.runtime.inference import Engine

WEIGHTS = Path(__file__).with_name("compact.safetensors")
TILE_PX = 1280
HALO_PX = 64
FLOW_STEPS = 20
FLOW_STEP_PX = 1.5
# Chosen on the validation images; recipes/nuclei/evaluate.py prints the search.
MIN_PROBABILITY = 0.35
MIN_MEAN_PROBABILITY = 0.65
MIN_AREA_UM2 = 3.0


class CompactSegmenter:
    mpp = compact.MPP
    tells_tumour = False

    def __init__(self, weights: dict[str, torch.Tensor], digest: str, device: torch.device) -> None:
        network = compact.CompactNet()
        network.load_state_dict(weights)
        self.digest = digest
        self._engine = Engine(network.fold_normalisation(), device)

    def __call__(self, rgb: np.ndarray, shape: tuple[int, int]) -> Instances:
        return follow_flows(self.maps(rgb), shape)

    def maps(self, rgb: np.ndarray) -> np.ndarray:
        """(7, H, W), as `CompactNet.forward` gives them. A large image is cut up, which bounds the memory."""
        for axis, length in enumerate(rgb.shape[:2]):
            if length > TILE_PX:
                cut = length // 2 // compact.STRIDE_PX * compact.STRIDE_PX
                before = self.maps(rgb.take(range(cut + HALO_PX), axis)).take(range(cut), axis + 1)
                after = np.delete(self.maps(rgb.take(range(cut - HALO_PX, length), axis)), range(HALO_PX), axis + 1)
                return np.concatenate([before, after], axis + 1)
        height, width = rgb.shape[:2]
        padding = (0, -height % compact.STRIDE_PX), (0, -width % compact.STRIDE_PX), (0, 0)
        return self._engine(np.pad(rgb, padding, mode="symmetric")[None])[0, :, :height, :width]


def follow_flows(
    maps: np.ndarray,
    shape: tuple[int, int],
    min_probability: float = MIN_PROBABILITY,
    min_mean_probability: float = MIN_MEAN_PROBABILITY,
) -> Instances:
    """Nuclei on a grid of `shape`. On a finer grid than the maps', outlines fall between the maps' pixels."""
    height, width = maps.shape[1:]
    logit = cv2.resize(maps[0], shape[::-1], interpolation=cv2.INTER_LINEAR)
    rows, columns = np.nonzero(logit > np.log(min_probability / (1 - min_probability)))
    labels = np.zeros(shape, np.int32)
    if not len(rows):
        return Instances(labels, np.empty(0, int))

    zoom = np.array([width / shape[1], height / shape[0]])
    start_xy = (np.stack([columns, rows], axis=1) + 0.5) * zoom - 0.5
    end_x, end_y = _nearest_pixel(_drift(start_xy, np.dstack([maps[1], maps[2]])), width, height)
    sinks = np.zeros((height, width), np.uint8)
    sinks[end_y, end_x] = 1
    count, sink_labels = cv2.connectedComponents(sinks)
    nucleus = sink_labels[end_y, end_x].astype(np.int32) - 1
    labels[rows, columns] = nucleus + 1

    start_x, start_y = _nearest_pixel(start_xy, width, height)
    votes = means(nucleus, maps[3:, start_y, start_x].T, count - 1)
    types = np.array([TYPES.index(name) for name in compact.TYPES])[votes.argmax(axis=1)]
    probability = means(nucleus, 1 / (1 + np.exp(-logit[rows, columns, None])), count - 1)[:, 0]
    area_um2 = np.bincount(nucleus) * zoom.prod() * compact.MPP**2
    return Instances(labels, types).select((probability >= min_mean_probability) & (area_um2 >= MIN_AREA_UM2))


def _drift(xy: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Where (N, 2) points end up in an (H, W, 2) flow."""
    # OpenCV samples at an image of points, whose sides must stay under 32,768.
    side = int(np.ceil(np.sqrt(len(xy))))
    points = np.resize(xy.astype(np.float32), (side, side, 2))
    for _ in range(FLOW_STEPS):
        points += FLOW_STEP_PX * cv2.remap(flow, points, np.empty(0), cv2.INTER_LINEAR)
    return points.reshape(-1, 2)[: len(xy)]


def _nearest_pixel(xy: np.ndarray, width: int, height: int) -> np.ndarray:
    return xy.round().astype(int).clip(0, [width - 1, height - 1]).T
