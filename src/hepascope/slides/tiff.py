"""Aperio, OME and plain TIFF, tiled or striped. This is the fast path: codecs are called directly, without the GIL."""

import logging
import math
import threading
from contextlib import nullcontext
from functools import lru_cache
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np
import simplejpeg
import tifffile
from tifffile import COMPRESSION, PHOTOMETRIC, PLANARCONFIG, RESUNIT, TiffPage

from hepascope.slides.backend import (
    CONVERT_ADVICE,
    GLASS,
    MAX_DECODED_PIXELS,
    SIMULATED_MARK,
    Level,
    NotBrightfieldError,
)

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # damage is reported as a SlideError, not on stderr

_JPEG_SHRINKS = (1, 2, 4, 8)
_MIN_BAND_ROWS = 64
_CACHED_ROWS = 1024
_CACHE_BYTES = 256 << 20
_UM_PER_UNIT = {
    "nm": 1e-3,
    "µm": 1.0,
    "μm": 1.0,
    "um": 1.0,
    "micron": 1.0,
    "\\u00B5m": 1.0,
    "mm": 1e3,
    "cm": 1e4,
    "m": 1e6,
}
_UM_PER_RESUNIT: dict[int, float] = {
    RESUNIT.INCH: 25400.0,
    RESUNIT.CENTIMETER: 1e4,
    RESUNIT.MILLIMETER: 1e3,
    RESUNIT.MICROMETER: 1.0,
}
_ADOBE_RGB_MARKER = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"


class TiffBackend:
    def __init__(self, path: Path) -> None:
        self._file = tifffile.TiffFile(path)
        try:
            pyramid = _pyramid(self._file)
            base = pyramid[0][0]
            self.stated_mpp, self.mpp_source = _stated_mpp(self._file, base)
            self.simulated = base.description.startswith(SIMULATED_MARK)
            lock = threading.Lock()
            self._rasters = [_Raster(pages, shrink, lock) for pages, shrink in _with_jpeg_shrinks(pyramid)]
        except BaseException:
            self._file.close()
            raise
        self.bounds = (0, 0, base.imagewidth, base.imagelength)
        self.levels = [raster.level(self.bounds[2:]) for raster in self._rasters]

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        return self._rasters[level].read(x, y, width, height)

    def close(self) -> None:
        self._file.close()
        for raster in self._rasters:
            raster.block.cache_clear()


class _Raster:
    """One level as a grid of blocks: tiles, or bands of strips. Recent blocks stay decoded for neighbouring reads."""

    def __init__(self, pages: list[TiffPage], shrink: int, lock: threading.Lock) -> None:
        self._pages, self._shrink, self._lock = pages, shrink, lock
        page = self._page = pages[0]
        self._planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
        self._is_jpeg = _is_colour_jpeg(page)
        self._is_raw = not page.is_tiled and page.compression == COMPRESSION.NONE and page.predictor == 1
        self._has_alpha = page.samplesperpixel == 4 and any(page.extrasamples)
        is_indexed = page.photometric == PHOTOMETRIC.PALETTE
        self._palette = (np.asarray(page.colormap).T >> 8).astype(np.uint8) if is_indexed else None
        if page.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise ValueError(f"its compression {page.compression!r} is not supported. {CONVERT_ADVICE}")
        if page.photometric == PHOTOMETRIC.YCBCR and page.compression not in tifffile.TIFF.IMAGE_COMPRESSIONS:
            raise ValueError(f"YCbCr without JPEG is not supported. {CONVERT_ADVICE}")
        if page.is_tiled:
            self._width, self._height = page.tilewidth // shrink, page.tilelength // shrink
        else:
            rows = 1 if self._is_raw else page.rowsperstrip
            self._width, self._height = page.imagewidth, rows * math.ceil(_MIN_BAND_ROWS / rows)
        if self._width * self._height > MAX_DECODED_PIXELS:
            raise ValueError(f"it is compressed as one piece, too large to hold in memory. {CONVERT_ADVICE}")
        self._across = math.ceil(page.imagewidth / shrink / self._width)
        wanted = self._across * (math.ceil(_CACHED_ROWS / shrink / self._height) + 1)
        affordable = _CACHE_BYTES // (self._width * self._height * 3)
        self.block = lru_cache(max(1, min(wanted, affordable)))(self._block_or_damage)
        # Threads all want the same band of strips, and each would otherwise decode a large copy of its own.
        self._turn = nullcontext() if page.is_tiled else threading.Lock()

    def level(self, base: tuple[int, int]) -> Level:
        stored, shrink = Level.below(base, (self._page.imagewidth, self._page.imagelength)), self._shrink
        downsample = (stored.downsample[0] * shrink, stored.downsample[1] * shrink)
        return Level(stored.width // shrink, stored.height // shrink, downsample)  # a part pixel holds padding

    def read(self, x: int, y: int, width: int, height: int) -> np.ndarray:
        out = np.empty((height, width, 3 + self._has_alpha), np.uint8)
        for row in range(y // self._height, (y + height - 1) // self._height + 1):
            top = row * self._height - y
            for column in range(x // self._width, (x + width - 1) // self._width + 1):
                left = column * self._width - x
                target = out[max(top, 0) : top + self._height, max(left, 0) : left + self._width]
                with self._turn:
                    block = self.block(row, column)
                if isinstance(block, str):
                    raise ValueError(block)
                if block is None:
                    target[:] = GLASS
                else:
                    target[:] = block[max(-top, 0) : height - top, max(-left, 0) : width - left]
        return out

    def _block_or_damage(self, row: int, column: int) -> np.ndarray | str | None:
        """A band can be the whole image, so its failure is cached too. A tile is cheap to try again."""
        try:
            return self._decode_block(row, column)
        except Exception as error:  # each codec has error types of its own
            if self._page.is_tiled:
                raise
            return str(error)

    def _decode_block(self, row: int, column: int) -> np.ndarray | None:
        """None where the scanner stored nothing."""
        index = row * self._across + column
        if self._page.is_tiled and not self._page.databytecounts[index]:
            return None
        if self._is_jpeg:
            return self._decode_jpeg(index)
        per_plane = len(self._page.dataoffsets) // self._planes
        planes = [
            self._decode(page, plane * per_plane + index)
            if self._page.is_tiled
            else self._band(page, plane * per_plane, row)
            for page in self._pages
            for plane in range(self._planes)
        ]
        return self._to_rgb(planes[0] if len(planes) == 1 else np.dstack(planes))

    def _decode_jpeg(self, index: int) -> np.ndarray:
        page = self._page
        data = self._bytes(page, page.dataoffsets[index], page.databytecounts[index])
        head = page.jpegtables[:-2] if page.jpegtables else data[:2]
        if page.photometric == PHOTOMETRIC.RGB and data[6:10] != b"JFIF" and b"Adobe" not in data[:32]:
            head += _ADOBE_RGB_MARKER  # Aperio stores RGB without saying so in the stream, where YCbCr is the default
        return simplejpeg.decode_jpeg(head + data[2:], min_width=self._width, min_height=self._height)

    def _decode(self, page: TiffPage, index: int) -> np.ndarray:
        layout = page.keyframe
        data = self._bytes(page, page.dataoffsets[index], page.databytecounts[index]) or None
        pixels, _, shape = layout.decode(data, index, jpegtables=page.jpegtables, jpegheader=layout.jpegheader)
        return np.full(shape[1:], np.iinfo(layout.dtype).max, layout.dtype) if pixels is None else pixels[0]

    def _band(self, page: TiffPage, first_strip: int, row: int) -> np.ndarray:
        layout = page.keyframe
        top, bottom = row * self._height, min((row + 1) * self._height, layout.imagelength)
        parts = []
        for strip in range(top // layout.rowsperstrip, math.ceil(bottom / layout.rowsperstrip)):
            if self._is_raw:  # often one strip of many gigabytes, from which any rows can be taken
                dtype = np.dtype(layout.dtype).newbyteorder(layout.parent.byteorder)
                shape = (self._width, layout.samplesperpixel // self._planes)
                row_bytes, strip_top = math.prod(shape) * dtype.itemsize, strip * layout.rowsperstrip
                start, stop = max(top - strip_top, 0), min(bottom - strip_top, layout.rowsperstrip)
                data = self._bytes(
                    page, page.dataoffsets[first_strip + strip] + start * row_bytes, (stop - start) * row_bytes
                )
                parts.append(np.frombuffer(data, dtype).reshape(stop - start, *shape))
            else:
                parts.append(self._decode(page, first_strip + strip))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _bytes(self, page: TiffPage, offset: int, count: int) -> bytes:
        file = page.parent.filehandle
        with self._lock:
            file.seek(offset)
            data = file.read(count)
        if len(data) < count:
            raise OSError("the file ends early")
        return data

    def _to_rgb(self, pixels: np.ndarray) -> np.ndarray:
        page = self._page
        if self._palette is not None:
            return self._palette[pixels[..., 0]]
        if page.bitspersample > 8:
            pixels = (pixels >> (page.bitspersample - 8)).astype(np.uint8)
        return pixels[..., : 3 + self._has_alpha]


def is_unusual_aperio(path: Path) -> bool:
    """YCbCr JPEG 2000, or holes in a reduced level that must be filled from a finer one: OpenSlide knows how."""
    with tifffile.TiffFile(path) as file:
        first, *others = file.pages
        return first.compression == COMPRESSION.APERIO_JP2000_YCBC or any(0 in page.databytecounts for page in others)


def _pyramid(file: tifffile.TiffFile) -> list[list[TiffPage]]:
    """The levels of the largest image, each as one colour page or as a red, a green and a blue page."""
    if not file.pages:
        raise ValueError("it holds no image")
    scans = [series for series in file.series if series.name.lower() not in {"label", "macro", "overview", "thumbnail"}]
    main = max(scans or file.series, key=lambda series: series.keyframe.imagewidth * series.keyframe.imagelength)
    base = main.keyframe
    if base.samplesperpixel >= 3 or base.photometric == PHOTOMETRIC.PALETTE:
        pages_per_level = 1
    elif main.sizes.get("C") == 3 and base.bitspersample == 8:
        pages_per_level = 3
    else:
        raise NotBrightfieldError("a greyscale or fluorescence image")
    if base.samplesperpixel > 4 or np.dtype(base.dtype).kind != "u" or base.photometric == PHOTOMETRIC.SEPARATED:
        raise NotBrightfieldError("not an RGB image")
    # Of several focal planes or time points, the first is used.
    stride = math.prod(main.shape[main.axes.index("C") + 1 : -2]) if pages_per_level == 3 else 1
    pyramid: list[list[Any]] = [
        [level.pages[index * stride] for index in range(pages_per_level)] for level in main.levels
    ]
    if len(pyramid) == 1 and pages_per_level == 1:  # some writers store each level as an unrelated image
        pyramid += [[series.keyframe] for series in scans if _is_reduction(series.keyframe, base) and not file.is_ome]
    return [[pages[0].aspage(), *pages[1:]] for pages in pyramid]


def _is_reduction(page: TiffPage, base: TiffPage) -> bool:
    if not page.is_tiled or page.imagewidth >= base.imagewidth or page.samplesperpixel != base.samplesperpixel:
        return False
    downsample = Level.below((base.imagewidth, base.imagelength), (page.imagewidth, page.imagelength)).downsample
    return downsample[0] == downsample[1]


def _is_colour_jpeg(page: TiffPage) -> bool:
    layout = (page.compression, page.samplesperpixel, page.bitspersample, page.planarconfig)
    return page.is_tiled and layout == (COMPRESSION.JPEG, 3, 8, PLANARCONFIG.CONTIG)


def _with_jpeg_shrinks(pyramid: list[list[TiffPage]]) -> list[tuple[list[TiffPage], int]]:
    """JPEG decodes straight to a half, quarter or eighth, which fills the gaps between the stored levels."""
    next_widths = [pages[0].imagewidth for pages in pyramid[1:]] + [0]
    return [
        (pages, shrink)
        for pages, next_width in zip(pyramid, next_widths, strict=True)
        for shrink in _JPEG_SHRINKS
        if shrink == 1 or (_is_colour_jpeg(pages[0]) and pages[0].imagewidth / shrink > 1.1 * next_width)
    ]


def _stated_mpp(file: tifffile.TiffFile, page: TiffPage) -> tuple[tuple[float, float] | None, str]:
    if file.is_svs:
        fields = dict(field.replace(" ", "").partition("=")[::2] for field in page.description.split("|"))
        if (mpp := fields.get("MPP", "").replace(",", ".")).replace(".", "", 1).isdigit():
            return (float(mpp), float(mpp)), "Aperio description"
    if file.ome_metadata:
        for pixels in ElementTree.fromstring(file.ome_metadata).iterfind(".//{*}Pixels"):
            if pixels.get("SizeX") == str(page.imagewidth) and pixels.get("PhysicalSizeX"):
                x, y = (
                    float(pixels.get(f"PhysicalSize{axis}", pixels.attrib["PhysicalSizeX"]))
                    * _UM_PER_UNIT.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), math.nan)
                    for axis in "XY"
                )
                return (x, y), "OME metadata"
    unit = _UM_PER_UNIT.get((file.imagej_metadata or {}).get("unit", ""), _UM_PER_RESUNIT.get(page.resolutionunit))
    if unit and "XResolution" in page.tags and all(page.resolution):
        return (unit / page.resolution[0], unit / page.resolution[1]), "TIFF resolution tags"
    return None, ""
