"""A slide read in microns. Geometry, transparency and edges are handled here, once for all formats."""

import math
from pathlib import Path
from typing import Self

import cv2
import numpy as np

from hepascope.errors import InputError, PixelSizeError, SlideError, UnsuitableSlideError
from hepascope.slides.backend import GLASS, MAX_DECODED_PIXELS, Backend, NotBrightfieldError, check_size
from hepascope.slides.formats import open_backend

MIN_MPP, MAX_MPP = 0.08, 16.0
_MAX_ANISOTROPY = 0.03
_MAX_ENLARGEMENT = 1.11  # lets half of a 40x scan (0.505 to 0.55 µm/px) serve for 0.5
_BAND_PIXELS = 16_000_000
_NEGLIGIBLE_SHIFT_PX = 0.13
_SHIFT_RADIUS = 3
_ASK_FOR_MPP = "Give it with --slide-mpp, or in an `mpp` column of a slide table (about 0.25 at 40x, 0.5 at 20x)."


class Slide:
    """An open slide, safe to read from several threads. `dimensions` and `bounds` are in level-0 pixels."""

    def __init__(self, path: Path, backend: Backend, mpp: float) -> None:
        self.path = path
        self.mpp = mpp
        self.dimensions = (backend.levels[0].width, backend.levels[0].height)
        self.bounds = backend.bounds
        self.simulated: bool = getattr(backend, "simulated", False)
        self._backend = backend

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Slide {self.path.name}: {self.dimensions[0]} × {self.dimensions[1]} px at {self.mpp:.4g} µm/px>"

    def close(self) -> None:
        self._backend.close()

    def read(self, x_um: float, y_um: float, size_px: int | tuple[int, int], mpp: float) -> np.ndarray:
        """RGB uint8 (height, width, 3) at `mpp`, with its top-left corner that many microns from the level-0 origin.

        `size_px` is one side or (width, height). Whatever is transparent, missing or out of bounds is white.
        """
        width, height = (size_px, size_px) if isinstance(size_px, int | float | np.number) else size_px
        if not (width >= 1 and height >= 1 and width % 1 == height % 1 == 0):
            raise InputError(f"size_px must be a whole number of pixels or (width, height), not {size_px!r}.")
        if not (0 < mpp < math.inf and math.isfinite(x_um + y_um)):
            raise InputError(f"A read needs a finite corner and a positive mpp, not ({x_um}, {y_um}) and {mpp}.")
        width, height, level = int(width), int(height), self._best_level(mpp)
        mpp_x, mpp_y = (self.mpp * downsample for downsample in self._backend.levels[level].downsample)
        step = (mpp / mpp_x, mpp / mpp_y)
        if width * step[0] * step[1] > MAX_DECODED_PIXELS:
            raise InputError(f"{width} pixels at {mpp:g} µm/px span far more than a slide. Check the mpp of the read.")
        rows = max(1, int(_BAND_PIXELS / (width * step[0] * step[1])))
        bands = [
            self._resample(level, x_um / mpp_x, (y_um + top * mpp) / mpp_y, width, min(rows, height - top), step)
            for top in range(0, height, rows)
        ]
        return np.ascontiguousarray(bands[0]) if len(bands) == 1 else np.concatenate(bands)

    def downsample_for(self, mpp: float) -> tuple[float, float]:
        """Level-0 pixels per pixel of the level that serves `mpp`. Reads that start on a multiple are the fastest."""
        return self._backend.levels[self._best_level(mpp)].downsample

    def _best_level(self, mpp: float) -> int:
        limit = mpp / self.mpp * _MAX_ENLARGEMENT
        downsamples = [level.downsample[0] for level in self._backend.levels]
        return downsamples.index(max((each for each in downsamples if each <= limit), default=downsamples[0]))

    def _resample(
        self, level: int, x: float, y: float, width: int, height: int, step: tuple[float, float]
    ) -> np.ndarray:
        """`width` × `height` pixels, each `step` level pixels wide, from the level position (x, y).

        A shift and then a resize do the work of one cubic warp, in a fifth of its time when no shift is needed.
        """
        left, top = round(x), round(y)
        span_x, span_y = math.ceil(width * step[0] - 1e-6), math.ceil(height * step[1] - 1e-6)
        if max(abs(x - left), abs(y - top)) <= _NEGLIGIBLE_SHIFT_PX * step[0]:
            source = self._read_level(level, left, top, span_x, span_y)
        else:
            pad = _SHIFT_RADIUS
            source = self._read_level(level, left - pad, top - pad, span_x + 2 * pad, span_y + 2 * pad)
            source = cv2.sepFilter2D(source, -1, _shift_kernel(x - left), _shift_kernel(y - top))[pad:-pad, pad:-pad]
        interpolation = cv2.INTER_AREA if step[0] > 1.25 else cv2.INTER_CUBIC
        return cv2.resize(source, None, fx=1 / step[0], fy=1 / step[1], interpolation=interpolation)[:height, :width]

    def _read_level(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        extent = self._backend.levels[level]
        (scale_x, scale_y), (bound_x, bound_y, bound_width, bound_height) = extent.downsample, self.bounds
        left, top = max(x, 0, int(bound_x / scale_x)), max(y, 0, int(bound_y / scale_y))
        right = min(x + width, extent.width, math.ceil((bound_x + bound_width) / scale_x))
        bottom = min(y + height, extent.height, math.ceil((bound_y + bound_height) / scale_y))
        if left >= right or top >= bottom:
            return np.full((height, width, 3), GLASS, np.uint8)
        try:
            pixels = self._backend.read(level, left, top, right - left, bottom - top)
        except Exception as error:  # each codec has error types of its own
            raise SlideError(
                f"{self.path.name} is damaged near pixel ({left * scale_x:.0f}, {top * scale_y:.0f}): {error}. "
                "Copy or export the slide again."
            ) from error
        if pixels.shape[2] == 4:
            pixels = _on_glass(pixels)
        if pixels.shape[:2] == (height, width):
            return pixels
        margins = (top - y, y + height - bottom, left - x, x + width - right)
        return cv2.copyMakeBorder(pixels, *margins, cv2.BORDER_CONSTANT, value=(GLASS,) * 3)


def open_slide(path: str | Path, mpp: float | None = None) -> Slide:
    """Open a slide file or a folder with one DICOM series. `mpp` (µm per level-0 pixel) overrides the file's own."""
    path = Path(path)
    if mpp is not None and not MIN_MPP <= mpp <= MAX_MPP:
        raise InputError(
            f"{path.name}: the given pixel size {mpp:g} is not between {MIN_MPP:g} and {MAX_MPP:g} µm/px. "
            "Give microns per pixel, not the magnification: about 0.25 at 40x, 0.5 at 20x."
        )
    if not path.exists():
        raise SlideError(f"{path} does not exist. Check the path, and that its drive is mounted.")
    try:
        backend = open_backend(path)
    except NotBrightfieldError as error:
        raise UnsuitableSlideError(f"{path.name} is {error}; only H&E slides are scored.") from None
    except SlideError:
        raise
    except Exception as error:  # each library has error types of its own
        raise SlideError(
            f"{path.name} cannot be opened: {str(error).rstrip('.')}. If it is incomplete, copy or export it again."
        ) from error
    try:
        mpp = float(mpp or _stated_mpp(path, backend))
        check_size(path.name, backend.bounds, mpp)
        return Slide(path, backend, mpp)
    except SlideError:
        backend.close()
        raise


def _stated_mpp(path: Path, backend: Backend) -> float:
    if backend.stated_mpp is None:
        raise PixelSizeError(f"{path.name} states no pixel size. {_ASK_FOR_MPP}")
    x, y = backend.stated_mpp
    if not MIN_MPP <= x <= MAX_MPP:
        raise PixelSizeError(
            f"{path.name} states a pixel size of {x:.4g} µm in its {backend.mpp_source}, which is not plausible. "
            + _ASK_FOR_MPP
        )
    if not abs(y / x - 1) <= _MAX_ANISOTROPY:
        raise PixelSizeError(
            f"{path.name} states a pixel size of {x:.4g} × {y:.4g} µm in its {backend.mpp_source}, "
            f"which is too far from square. {_ASK_FOR_MPP}"
        )
    return (x + y) / 2


def _shift_kernel(shift_px: float) -> np.ndarray:
    """Lanczos weights, which move an image by a fraction of a pixel without softening it."""
    distance = np.arange(-_SHIFT_RADIUS, _SHIFT_RADIUS + 1) - shift_px
    weights = np.sinc(distance) * np.sinc(distance / _SHIFT_RADIUS) * (np.abs(distance) < _SHIFT_RADIUS)
    return weights / weights.sum()


def _on_glass(rgba: np.ndarray) -> np.ndarray:
    rgb, alpha = cv2.cvtColor(rgba, cv2.COLOR_RGBA2RGB), cv2.extractChannel(rgba, 3)
    if alpha.min() == 255:
        return rgb
    return GLASS - cv2.multiply(GLASS - rgb, cv2.merge([alpha] * 3), scale=1 / 255)
