"""The backend for each file: TIFF directly, scanner formats through OpenSlide, DICOM through wsidicom, and pictures."""

import threading
from importlib.metadata import entry_points
from pathlib import Path

import numpy as np
import openslide
import tifffile

from hepascope.errors import SlideError
from hepascope.slides.backend import CONVERT_ADVICE, MAX_DECODED_PIXELS, Backend, Level, NotBrightfieldError
from hepascope.slides.discover import CONVERTERS, PICTURE_SUFFIXES, TIFF_SUFFIXES, is_dicom, slide_files
from hepascope.slides.tiff import TiffBackend, is_unusual_aperio

_OPENSLIDE_CACHE_BYTES = 256 << 20


def open_backend(path: Path) -> Backend:
    suffix = path.suffix.lower()
    if path.is_dir() or is_dicom(path):
        return DicomBackend(path)
    if suffix in CONVERTERS:
        for plugin in entry_points(group="hepascope.readers", name=suffix[1:]):
            return plugin.load()(path)
        raise SlideError(
            f"{path.name}: {suffix} is a closed format. Convert it to SVS or OME-TIFF with {CONVERTERS[suffix]}."
        )
    if suffix in PICTURE_SUFFIXES:
        return PictureBackend(path)
    if suffix in TIFF_SUFFIXES:
        # Philips, Ventana, Leica and Trestle files are TIFFs too, but with padded levels or overlapping tiles.
        vendor = openslide.OpenSlide.detect_format(path)
        if vendor in {None, "generic-tiff"} or (vendor == "aperio" and not is_unusual_aperio(path)):
            return TiffBackend(path)
    return OpenSlideBackend(path)


class OpenSlideBackend:
    mpp_source = "scanner metadata"

    def __init__(self, path: Path) -> None:
        self._path = path
        self._cache = openslide.OpenSlideCache(_OPENSLIDE_CACHE_BYTES)
        self._idle: list[openslide.OpenSlide] = []
        handle = self._open()
        stated = dict(handle.properties)
        self.levels = [
            Level(*size, (downsample, downsample))
            for size, downsample in zip(handle.level_dimensions, handle.level_downsamples, strict=True)
        ]
        whole = {"x": 0, "y": 0, "width": handle.dimensions[0], "height": handle.dimensions[1]}
        x, y, width, height = (int(stated.get(f"openslide.bounds-{key}", value)) for key, value in whole.items())
        self.bounds = (x, y, width, height)
        mpp_x, mpp_y = stated.get("openslide.mpp-x"), stated.get("openslide.mpp-y")
        self.stated_mpp = (float(mpp_x), float(mpp_y or mpp_x)) if mpp_x else None
        self._idle.append(handle)
        if _is_fluorescence(path, stated):
            self.close()
            raise NotBrightfieldError("a fluorescence scan")

    def _open(self) -> openslide.OpenSlide:
        handle = openslide.OpenSlide(self._path)
        handle.set_cache(self._cache)
        return handle

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        # One error spoils a handle for good, so each read has one to itself and gives it back only on success.
        try:
            handle = self._idle.pop()
        except IndexError:
            handle = self._open()
        downsample = self.levels[level].downsample[0]
        try:
            region = handle.read_region((round(x * downsample), round(y * downsample)), level, (width, height))
        except BaseException:
            handle.close()
            raise
        self._idle.append(handle)
        return np.asarray(region)

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()


def _is_fluorescence(path: Path, stated: dict[str, str]) -> bool:
    if path.suffix.lower() == ".ndpi":
        with tifffile.TiffFile(path) as file:
            return bool((file.pages.first.ndpi_tags or {}).get("Fluorescence"))
    return "FLUORESCENCE" in stated.get("mirax.GENERAL.SLIDE_TYPE", "")


class DicomBackend:
    mpp_source = "DICOM pixel spacing"

    def __init__(self, path: Path) -> None:
        from wsidicom import WsiDicom

        if not (files := slide_files(path)):
            raise SlideError(f"{path} is a folder without DICOM files. Give one slide.")
        self._slide = WsiDicom.open(files)
        levels = list(self._slide.pyramid.levels)
        if levels[0].datasets[0].samples_per_pixel < 3:
            self.close()
            raise NotBrightfieldError("a greyscale or fluorescence image")
        self._indices = [level.level for level in levels]
        self.bounds = (0, 0, levels[0].size.width, levels[0].size.height)
        self.levels = [Level.below(self.bounds[2:], (level.size.width, level.size.height)) for level in levels]
        mpp = levels[0].mpp
        self.stated_mpp = (mpp.width, mpp.height) if mpp else None

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        return np.asarray(self._slide.read_region((x, y), self._indices[level], (width, height)))

    def close(self) -> None:
        self._slide.close()


class PictureBackend:
    """PNG and JPEG can only be decoded whole, which waits for the first read."""

    mpp_source = "dots per inch"

    def __init__(self, path: Path) -> None:
        from PIL import JpegImagePlugin, PngImagePlugin

        # Image.open would refuse or warn about sizes that are ordinary for a slide.
        is_png = path.suffix.lower() == ".png"
        self._picture = PngImagePlugin.PngImageFile(path) if is_png else JpegImagePlugin.JpegImageFile(path)
        self._lock, self._damage = threading.Lock(), ""
        width, height = self._picture.size
        self.levels = [Level(width, height, (1, 1))]
        self.bounds = (0, 0, width, height)
        dpi = self._picture.info.get("dpi", (0, 0))
        self.stated_mpp = (25400 / float(dpi[0]), 25400 / float(dpi[1])) if all(dpi) else None
        if self._picture.mode not in {"RGB", "RGBA", "P", "CMYK"}:
            self.close()
            raise NotBrightfieldError("a greyscale image")
        if width * height > MAX_DECODED_PIXELS:
            self.close()
            raise ValueError(f"{width} × {height} pixels are too many to hold in memory. {CONVERT_ADVICE}")

    def read(self, level: int, x: int, y: int, width: int, height: int) -> np.ndarray:
        with self._lock:
            if self._damage:  # or each of thousands of reads would decode the whole picture again
                raise ValueError(self._damage)
            try:
                region = self._picture.crop((x, y, x + width, y + height))
            except Exception as error:
                self._damage = str(error)
                raise
        return np.asarray(region.convert("RGBA" if region.has_transparency_data else "RGB"))

    def close(self) -> None:
        self._picture.close()
