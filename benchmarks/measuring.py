"""Timing a command with all its processes, and making large slides from the blocks of a real one."""

import math
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil
import simplejpeg
import tifffile

DATA = Path(os.environ.get("HEPASCOPE_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
LIVER_20X, LIVER_40X = DATA / "liver/drug-injury-20x.tiff", DATA / "liver/steatosis-40x.tiff"
CDR = next(DATA.glob("clinical/cdr/*.xlsx"), None)
BLOCK_PX, MOSAIC_MPP = 256, 0.25


@dataclass(frozen=True)
class Timed:
    seconds: float
    peak_gb: float  # of all its processes together, with shared pages counted once
    printed: str


def timed(*command: object) -> Timed:
    with tempfile.TemporaryFile("w+") as printed, tempfile.TemporaryFile("w+") as errors:
        started, peak, looked_at = time.perf_counter(), 0, 0.0
        process = psutil.Popen(list(map(str, command)), stdout=printed, stderr=errors)
        while process.poll() is None:
            if time.perf_counter() - looked_at > 1:
                looked_at = time.perf_counter()
                with suppress(psutil.Error):
                    family = [process, *process.children(recursive=True)]
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
            time.sleep(0.02)
        seconds = time.perf_counter() - started
        for file in (printed, errors):
            file.seek(0)
        if process.returncode:
            sys.exit(f"{subprocess.list2cmdline(map(str, command))} failed:\n{errors.read()[-3000:]}")
        return Timed(seconds, peak / 1e9, printed.read())


def hepascope(*arguments: object) -> Timed:
    return timed(sys.executable, "-m", "hepascope", *arguments)


def seconds_of(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def megabytes(folder: Path) -> float:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file()) / 1e6


def mosaic(path: Path, tissue_mm2: float, side_px: int | None = None) -> Path:
    """A 40x slide without a pyramid: a square of the real fatty liver's JPEG blocks, on glass."""
    with tifffile.TiffFile(LIVER_40X) as file, LIVER_40X.open("rb") as raw:
        page = file.pages[0]
        blocks = [
            raw.seek(at) and raw.read(size) for at, size in zip(page.dataoffsets, page.databytecounts, strict=True)
        ]
    stained = [np.mean(simplejpeg.decode_jpeg(block, min_width=32)[..., 1] < 200) for block in blocks]
    tissue = [block for block, share in zip(blocks, stained, strict=True) if share > 0.6]
    glass = simplejpeg.encode_jpeg(np.full((BLOCK_PX, BLOCK_PX, 3), 243, np.uint8), colorsubsampling="420")
    inner = round(math.sqrt(tissue_mm2) * 1000 / MOSAIC_MPP / BLOCK_PX)
    side_px = side_px or (inner + 16) * BLOCK_PX
    across = math.ceil(side_px / BLOCK_PX)
    inside = range((across - inner) // 2, (across + inner) // 2)
    laid = (
        tissue[(row * inner + column) % len(tissue)] if row in inside and column in inside else glass
        for row in range(across)
        for column in range(across)
    )
    layout = {"shape": (side_px, side_px, 3), "dtype": "uint8", "tile": (BLOCK_PX, BLOCK_PX), "compression": "jpeg"}
    scale = {"resolution": (1e4 / MOSAIC_MPP,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, laid, bigtiff=True, metadata=None, **layout, **scale)
    return path
