"""ARGUS's two views of each window, cut from one read and encoded.

The macro view is the whole window at 2.509 µm/px, and the meso view its central quarter at 1.255 µm/px.
"""

from collections.abc import Callable

import cv2
import numpy as np

from hepascope.features.tiles import Encode, EncodedTiles, encode_tiles
from hepascope.settings import TileSettings
from hepascope.slides.slide import Slide
from hepascope.slides.tiling import require_resolution
from hepascope.slides.windows import WINDOW_UM

STEP_VERSION = 1
VIEW_PX = 224
READ = TileSettings(size_px=2 * VIEW_PX, mpp=WINDOW_UM / (2 * VIEW_PX))


def two_views(windows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The macro and the meso view, each (N, 224, 224, 3), of windows that were read as `READ` says."""
    macro = np.stack([cv2.resize(window, (VIEW_PX, VIEW_PX), interpolation=cv2.INTER_AREA) for window in windows])
    centre = slice(VIEW_PX // 2, VIEW_PX // 2 + VIEW_PX)
    return macro, np.ascontiguousarray(windows[:, centre, centre])


def view_encoder(encode: Encode) -> Encode:
    """From windows to a row for each: the macro view's features, and then the meso view's."""
    return lambda windows: np.hstack([encode(view) for view in two_views(windows)])


def encode_views(
    slide: Slide, xy_level0: np.ndarray, encode: Encode, on_share: Callable[[float], None]
) -> EncodedTiles:
    require_resolution(slide, READ)
    return encode_tiles(slide, xy_level0, READ, view_encoder(encode), on_share)
