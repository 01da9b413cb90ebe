"""What a file format has to supply: its levels, its stated pixel size and a raw read."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from hepascope.errors import SlideError

GLASS = 255
MAX_DECODED_PIXELS = 300_000_000
MAX_SIDE_PIXELS = 2_000_000
MAX_SIDE_MM = 300
CONVERT_ADVICE = "Convert it to a tiled TIFF, for example with `vips tiffsave IN OUT.tif --tile --pyramid`."
SIMULATED_MARK = "Hepascope simulated slide"  # opens the description of each TIFF that the demo draws

Bounds = tuple[int, int, int, int]  # x, y, width and height of the scanned part, in level-0 pixels


@dataclass(frozen=True)
class Level:
    width: int
    height: int
    downsample: tuple[float, float]

    @classmethod
    def below(cls, base: tuple[int, int], size: tuple[int, int]) -> Level:
        """A level of `size` in a pyramid over `base`.

        Scanners shrink by a whole factor and round the size, so the ratio of sizes (3.9997) would drift.
        """
        factor = round(max(base) / max(size))
        if all(abs(full / factor - reduced) < 1 for full, reduced in zip(base, size, strict=True)):
            return cls(*size, (factor, factor))
        return cls(*size, (base[0] / size[0], base[1] / size[1]))


class Backend(Protocol):
    levels: list[Level]
    """Level 0 first, the others in any order."""
    bounds: Bounds
    stated_mpp: tuple[float, float] | None
    mpp_source: str

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        """RGB or straight RGBA uint8 of a box inside the level, in that level's pixels. Called from many threads."""

    def close(self) -> None: ...


def check_size(name: str, bounds: Bounds, mpp: float) -> None:
    """The largest glass slides are 200 mm long. A grid of tiles over metres would fill the memory."""
    side = max(bounds[2:])
    if side > MAX_SIDE_PIXELS or side * mpp > 1000 * MAX_SIDE_MM:
        raise SlideError(
            f"{name} is {side:,} pixels across, or {side * mpp / 1000:,.0f} mm at {mpp:g} µm/px: past the limit of "
            f"{MAX_SIDE_PIXELS:,} pixels and {MAX_SIDE_MM} mm. Check its pixel size, or export it in parts."
        )


class NotBrightfieldError(Exception):
    """The metadata shows that the image is not a colour picture of a stained section. The text says what it is."""
