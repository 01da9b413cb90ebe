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

import numpy as np
import shapely
from playwright.sync_api import Page
from skimage import measure, morphology
from sklearn.metrics import roc_auc_score
from viewer_speed import laptop_page, running, wait_for_tiles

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


def score(results: StoredSlide) -> None:
    (xy_um, side_um), found = results.tiles, results.tissue_map
    columns, rows = np.rint((xy_um - found.origin_um) / side_um).astype(int).T
    fat = found.probabilities[rows, columns, found.classes.index("steatosis")]
    circles = [shapely.Point(x, y).buffer(radius) for _, x, y, radius in CIRCLES_UM if results.entry.slide == SLIDE]
    unseen = ~shapely.intersects(shapely.union_all(circles), shapely.box(*xy_um.T, *(xy_um + side_um).T))
    shares = vacuole_shares(results)
    fatty, free = unseen & (shares >= FATTY_FROM), unseen & (shares < FAT_FREE_BELOW)
    print(f"{results.entry.slide}: {unseen.sum()} tiles outside the outlines")
    for name, tiles in (("fatty", fatty), ("in between", unseen & ~fatty & ~free), ("fat-free", free)):
        print(f"  {name}: {np.sum(fat[tiles] > 0.5)} of {tiles.sum()} called steatosis")
    if fatty.any():
        print(f"  AUC, fatty against fat-free: {roc_auc_score(fatty[fatty | free], fat[fatty | free]):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("study", type=Path)
    parser.add_argument("--screenshot", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        study = shutil.copytree(arguments.study, Path(scratch, "study"))
        with laptop_page() as page, running(study) as address:
            seconds = draw_and_teach(page, address, StoredStudy.at(study).entries[SLIDE].mpp)
            print(f"The map was on screen {seconds:.1f} s after the click.")
            page.screenshot(path=arguments.screenshot)
        stored = StoredStudy.at(study)
        for name in stored.entries:
            score(stored.slide(name))


if __name__ == "__main__":
    main()
