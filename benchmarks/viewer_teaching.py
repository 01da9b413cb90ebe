"""Whether five outlines, drawn with the mouse in the viewer, teach fat apart from hepatocytes on a real slide.

    hepascope extract LIVER_SLIDES --out STUDY --encoder dinov2-small
    python benchmarks/viewer_teaching.py STUDY [--screenshot FILE]

The outlines are model-labelled, from the slide's thumbnail. The reference owes nothing to the encoder: it is the share
of a tile that round white vacuoles cover. Tiles that an outline touches are not scored.
"""

import argparse
import shutil
import tempfile
import time
from pathlib import Path
from uuid import uuid4

import numpy as np
import shapely
from playwright.sync_api import Page
from skimage import measure, morphology
from sklearn.metrics import roc_auc_score
from viewer_speed import laptop_page, running, wait_for_tiles

from hepascope.slides.survey import survey_slide
from hepascope.steps.stored import StoredSlide, StoredStudy

SLIDE = "steatosis-40x"
CIRCLES_UM = (  # class, x, y and radius
    ("steatosis", 2230, 2280, 170),
    ("steatosis", 700, 1900, 170),
    ("normal", 2130, 680, 160),
    ("normal", 1850, 1200, 140),
    ("normal", 1250, 1700, 130),
)
FATTY_FROM, FAT_FREE_BELOW = 0.10, 0.02
CENTRE_UM, ZOOM = (1700, 1450), -4.25


def draw_and_teach(page: Page, address: str, mpp: float) -> float:
    """Returns the seconds from the click to the new map on screen."""
    page.goto(f"{address}#slide={SLIDE}&tab=teach&at={CENTRE_UM[0]},{CENTRE_UM[1]},{ZOOM}")
    page.wait_for_selector("#pens button")
    stage, turn = page.locator("#stage").bounding_box(), np.linspace(0, 2 * np.pi, 24)
    middle = np.array([stage["x"] + stage["width"] / 2, stage["y"] + stage["height"] / 2])
    for name, x_um, y_um, radius_um in CIRCLES_UM:
        ring_um = np.column_stack([x_um + radius_um * np.cos(turn), y_um + radius_um * np.sin(turn)])
        start, *rest = (middle + (ring_um - CENTRE_UM) * 2**ZOOM / mpp).tolist()
        page.locator("#pens").get_by_text(name).click()
        page.mouse.move(*start)
        page.mouse.down()
        for point in rest:
            page.mouse.move(*point)
        page.mouse.up()
        page.keyboard.press("Escape")
    started = time.perf_counter()
    page.get_by_role("button", name="Map tissue from the outlines").click()
    page.locator(".legend").get_by_text("steatosis").wait_for()
    wait_for_tiles(page)
    return time.perf_counter() - started


def vacuole_shares(results: StoredSlide) -> np.ndarray:
    """By tile. A margin keeps a vacuole on the tile's edge whole."""
    xy_um, side_um = results.tiles
    side, margin, shares = round(side_um), 40, []
    with results.open() as slide:
        for x_um, y_um in (xy_um - margin).tolist():
            white = slide.read(x_um, y_um, side + 2 * margin, 1).min(axis=2) > 215
            holes = measure.label(morphology.opening(white, morphology.disk(3)))
            round_ones = [
                hole.label
                for hole in measure.regionprops(holes)
                if 60 < hole.area < 4000 and hole.solidity > 0.85 and hole.eccentricity < 0.9
            ]
            shares.append(np.isin(holes[margin:-margin, margin:-margin], round_ones).mean())
    return np.array(shares)


def answer_doubts(page: Page, address: str, results: StoredSlide, shares: np.ndarray) -> list[shapely.Geometry]:
    """Name the least certain tiles as the reference would, and teach again. Returns those tiles."""
    (xy_um, _), slide = results.tiles, results.entry.slide
    boxes = [each["box"] for each in page.request.get(f"{address}outlines?slide={slide}").json()["doubts"]]
    for box in boxes:
        share = shares[np.abs(xy_um - box[:2]).sum(axis=1).argmin()]
        name = "steatosis" if share > (FATTY_FROM + FAT_FREE_BELOW) / 2 else "normal"
        ring = shapely.get_coordinates(shapely.box(*box)).tolist()
        assert page.request.put(
            f"{address}outlines/{uuid4()}", data={"slide": slide, "name": name, "polygons": [[ring]]}
        ).ok
    assert page.request.post(f"{address}teach", data={"source": "outlines"}).ok
    return [shapely.box(*box).centroid for box in boxes]


def score(results: StoredSlide, shares: np.ndarray, taught: list[shapely.Geometry]) -> None:
    (xy_um, side_um), found = results.tiles, results.tissue_map
    columns, rows = np.rint((xy_um - found.origin_um) / side_um).astype(int).T
    fat = found.probabilities[rows, columns, found.classes.index("steatosis")]
    unseen = ~shapely.intersects(shapely.union_all(taught), shapely.box(*xy_um.T, *(xy_um + side_um).T))
    fatty, free = unseen & (shares >= FATTY_FROM), unseen & (shares < FAT_FREE_BELOW)
    with results.open() as slide:
        inner = survey_slide(slide).tissue_in(xy_um, side_um) > 0.95
    groups = {"fatty": fatty, "fat-free": free, "fat-free and without glass": free & inner}
    counts = ", ".join(f"{np.sum(fat[tiles] > 0.5)} of {tiles.sum()} {name}" for name, tiles in groups.items())
    auc = roc_auc_score(fatty[fatty | free], fat[fatty | free])
    print(f"  {results.entry.slide}: AUC {auc:.3f}; called steatosis: {counts}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--screenshot", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        stored = StoredStudy.at(shutil.copytree(arguments.study, Path(scratch, "study")))
        study, shares = stored.study.root, {name: vacuole_shares(stored.slide(name)) for name in stored.entries}
        taught = {name: [] for name in shares} | {SLIDE: [shapely.Point(x, y).buffer(r) for _, x, y, r in CIRCLES_UM]}

        def score_all(title: str) -> None:
            print(title)
            for name in shares:
                score(StoredStudy.at(study).slide(name), shares[name], taught[name])

        with laptop_page() as page, running(study) as address:
            seconds = draw_and_teach(page, address, stored.entries[SLIDE].mpp)
            page.screenshot(path=arguments.screenshot)
            score_all(f"Five outlines on {SLIDE}; the map was on screen {seconds:.1f} s after the click")
            for name in shares:
                taught[name] += answer_doubts(page, address, stored.slide(name), shares[name])
            score_all("And then each slide's six least certain tiles")


if __name__ == "__main__":
    main()
