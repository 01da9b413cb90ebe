"""Choosing a network, and finding the nuclei of one image."""

from dataclasses import dataclass
from numbers import Real
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

from hepascope.errors import InputError
from hepascope.nuclei import flows, hovernet
from hepascope.nuclei.instances import Instances, Segmenter
from hepascope.nuclei.measure import measure
from hepascope.runtime.device import choose_device
from hepascope.runtime.weights import file_digest, hub_file, load_tensors
from hepascope.settings import typed_path

FINEST_MPP = 0.1
COARSEST_MPP = 1.1
MAX_IMAGE_SIDE_PX = 8192
COMPILE_FROM_NUCLEI = 1000


@dataclass(frozen=True)
class Nuclei:
    """`labels` has the image's shape, with 0 outside nuclei. `table` has a row per nucleus, indexed by its label."""

    labels: np.ndarray
    table: pd.DataFrame


def segment_nuclei(rgb: np.ndarray, mpp: float, *, network: str | Path = "compact", device: str = "auto") -> Nuclei:
    """Outline, type and measure the nuclei of an H&E image: (height, width, 3) uint8, at `mpp` microns per pixel.

    `network` is "compact" (bundled), "hovernet" (the PanNuke weights, from Hugging Face) or a checkpoint of either.
    """
    rgb = np.asarray(rgb)
    found = find_nuclei(rgb, mpp, load_segmenter(network, device))
    table = measure(rgb, found, float(mpp), compiled=len(found.types) >= COMPILE_FROM_NUCLEI)
    return Nuclei(found.labels, table.set_axis(pd.RangeIndex(1, len(table) + 1, name="label")))


def find_nuclei(rgb: np.ndarray, mpp: float, segmenter: Segmenter) -> Instances:
    """Nuclei on the image's own grid, whatever pixel size the network works at."""
    _check(rgb, mpp, segmenter)
    zoom = mpp / segmenter.mpp
    height, width = rgb.shape[:2]
    size = max(1, round(width * zoom)), max(1, round(height * zoom))
    resized = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA if zoom < 1 else cv2.INTER_CUBIC)
    return segmenter(resized, (height, width))


def load_segmenter(network: str | Path = "compact", device: str = "auto") -> Segmenter:
    chosen_device = choose_device(device)
    path = weights_file(network)
    stored = load_tensors(path)
    try:
        weights = {name.removeprefix("module."): value for name, value in stored.get("desc", stored).items()}
        kind = hovernet.HoverNetSegmenter if "conv0./.weight" in weights else flows.CompactSegmenter
        return kind(weights, file_digest(path), chosen_device)
    except (AttributeError, RuntimeError) as error:
        if isinstance(error, RuntimeError) and "state_dict" not in str(error):
            raise
        raise InputError(
            f"{path} holds neither the compact network nor HoVer-Net in fast mode with PanNuke's types. Give "
            f"hovernet_fast_pannuke_type_tf2pytorch.tar or {hovernet.HUB_FILE}, or use the network 'compact'."
        ) from None


def weights_file(network: str | Path) -> Path:
    if network == "compact":
        return flows.WEIGHTS
    if network == "hovernet":
        return hub_file(hovernet.HUB_REPOSITORY, hovernet.HUB_FILE, "--nuclei-network")
    path = typed_path(network)
    if not path.is_file():
        raise InputError(f"The nuclei network {str(network)!r} is not 'compact', 'hovernet' or a checkpoint file.")
    return path


def _check(rgb: np.ndarray, mpp: float, segmenter: Segmenter) -> None:
    if rgb.ndim != 3 or rgb.shape[2] != 3 or not rgb.size:
        raise InputError(
            f"The image has shape {rgb.shape}, but nuclei are found in RGB of shape (height, width, 3). "
            "Put the colours last, and drop any alpha channel."
        )
    if rgb.dtype != np.uint8:
        raise InputError(f"The image holds {rgb.dtype} values. Give uint8, from 0 to 255.")
    if not isinstance(mpp, Real) or not FINEST_MPP <= mpp <= COARSEST_MPP:
        raise InputError(
            f"Nuclei need a pixel size from {FINEST_MPP} to {COARSEST_MPP} µm, but mpp is {mpp!r}. "
            "Give microns per pixel: about 0.25 at 40x and 0.5 at 20x."
        )
    max_side_px = int(MAX_IMAGE_SIDE_PX * min(1, segmenter.mpp / mpp))
    if max(rgb.shape) > max_side_px:
        raise InputError(
            f"The image is {rgb.shape[1]} × {rgb.shape[0]} pixels, and at {mpp} µm/px no side may pass {max_side_px}. "
            "Cut it up, or run `hepascope extract --steps nuclei` on the slide."
        )
