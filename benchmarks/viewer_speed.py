"""How fast the viewer is: its first view, a tile, and a slide with a million nuclei.

    hepascope extract LIVER_SLIDES --out STUDY --steps tissue,nuclei
    python benchmarks/viewer_speed.py STUDY

It works on a copy of the study. No tile is asked for twice.
"""

import argparse
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlencode, urlsplit

import numpy as np
import pandas as pd
from playwright.sync_api import Page, sync_playwright

from hepascope.nuclei.storage import NucleiFile, write_nuclei
from hepascope.nuclei.windows import window_box, windows_under
from hepascope.slides.frames import slide_box
from hepascope.steps.stored import StoredSlide, StoredStudy

TILES_PER_ZOOM = 30
COARSEST_MPP = {"stain": 20, "classes": 20, "mask": 20, "nuclei": 2.3, "graph": 1.15}
LOADED = "document.querySelector('.leaflet-tile') && !document.querySelector('.leaflet-tile:not(.leaflet-tile-loaded)')"
COUNT_FRAMES = "window.frames_ms = []; (function next(now) { frames_ms.push(now); requestAnimationFrame(next); })()"


@contextmanager
def laptop_page() -> Iterator[Page]:
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        yield browser.new_page(viewport={"width": 1366, "height": 768})


@contextmanager
def running(study: Path) -> Iterator[str]:
    """The address that the command prints."""
    command = [sys.executable, "-u", "-m", "hepascope", "view", str(study), "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            yield next(line.strip() for line in server.stdout if "http://" in line)
        finally:
            server.terminate()


def wait_for_tiles(page: Page) -> None:
    while not page.evaluate(f"Boolean({LOADED})"):
        time.sleep(0.02)


def first_view(page: Page, study: Path, slide: str) -> None:
    started = time.perf_counter()
    with running(study) as address:
        printed = time.perf_counter()
        page.goto(f"{address}#{urlencode({'slide': slide})}")
        wait_for_tiles(page)
        print(
            f"{slide}: address after {printed - started:.2f} s, first view {time.perf_counter() - printed:.2f} s later"
        )
        page.goto("about:blank")


def tile_times(address: str, results: StoredSlide, layers: list[str]) -> pd.DataFrame:
    """Of tiles on tissue, at every zoom at which the layer shows."""
    parts, mpp, (xy_um, side_um) = urlsplit(address), results.entry.mpp, results.tiles
    connection, random, rows = HTTPConnection(parts.netloc), np.random.default_rng(0), []
    for layer in layers:
        for z in range(0, -int(np.log2(COARSEST_MPP[layer] / mpp)) - 1, -1):
            on_tissue = np.unique(((xy_um + side_um / 2) / mpp * 2**z // 256).astype(int), axis=0)
            for x, y in random.permutation(on_tissue)[:TILES_PER_ZOOM]:
                started = time.perf_counter()
                connection.request(
                    "GET", f"{parts.path}tiles/{layer}/{z}/{x}/{y}?{urlencode({'slide': results.entry.slide})}"
                )
                response = connection.getresponse()
                assert response.read()
                assert response.status == 200
                rows.append((layer, 1000 * (time.perf_counter() - started)))
    connection.close()
    times = pd.DataFrame(rows, columns=["layer", "ms"]).groupby("layer", sort=False)["ms"]
    return times.describe(percentiles=[0.5, 0.95])[["count", "50%", "95%", "max"]].round(1)


def crowd(results: StoredSlide, count: int) -> None:
    """Replace the slide's nuclei with this many copies of them, scattered over the whole glass."""
    file, random = results.nuclei, np.random.default_rng(0)
    real = file.read(outlines=True)
    with results.open() as slide:
        windows = windows_under(slide_box(slide), file.grid_origin_um)

    def scattered(window: tuple[int, int]) -> pd.DataFrame:
        table, box = (
            real.sample(-(-count // len(windows)), random_state=random),
            window_box(window, file.grid_origin_um),
        )
        xy_um = random.uniform(box[:2], box[2:], (len(table), 2))
        shifts = xy_um - table[["x_um", "y_um"]].to_numpy()
        outlines = [outline + shift for outline, shift in zip(table["outline"], shifts, strict=True)]
        return table.assign(x_um=xy_um[:, 0], y_um=xy_um[:, 1], outline=outlines)

    tables = ((window, scattered(window)) for window in windows)
    write_nuclei(file.path, tables, fingerprint="", grid_origin_um=file.grid_origin_um, tells_tumour=file.tells_tumour)


def pan(page: Page, address: str, results: StoredSlide) -> None:
    x_um, y_um = results.tiles[0][len(results.tiles[0]) // 2]
    state = {"slide": results.entry.slide, "at": f"{x_um},{y_um},-1", "overlays": "nuclei,graph"}
    started = time.perf_counter()
    page.goto(f"{address}#{urlencode(state)}")
    page.wait_for_selector(".graph .leaflet-tile", state="attached")
    wait_for_tiles(page)
    print(f"Stain, nuclei and graph on screen after {time.perf_counter() - started:.2f} s")
    page.evaluate(COUNT_FRAMES)
    for _ in range(4):
        page.mouse.move(950, 300)
        page.mouse.down()
        page.mouse.move(500, 300, steps=30)
        page.mouse.up()
    between = np.diff(page.evaluate("frames_ms.slice(1)"))
    print(f"While panning, ms between frames: median {np.median(between):.0f}, 95th {np.percentile(between, 95):.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    with tempfile.TemporaryDirectory() as scratch, laptop_page() as page:
        stored = StoredStudy.at(shutil.copytree(parser.parse_args().study, Path(scratch, "study")))
        study, slides = stored.study.root, [stored.slide(name) for name in stored.entries]
        for results in slides:
            first_view(page, study, results.entry.slide)
        with running(study) as address:
            for results in slides:
                print(f"\n{results.entry.slide}, ms a tile:\n{tile_times(address, results, list(COARSEST_MPP))}")

        crowd(largest := max(slides, key=lambda results: len(results.tiles[0])), 1_000_000)
        print(f"\n{largest.entry.slide} with {sum(NucleiFile(largest.nuclei.path).counts.values()):,} nuclei")
        with running(study) as address:
            print(tile_times(address, largest, ["nuclei", "graph"]))
        with running(study) as address:
            pan(page, address, largest)


if __name__ == "__main__":
    main()
