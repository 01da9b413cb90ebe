import json
import shutil
import urllib.error
import urllib.parse
import urllib.request
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile

import hepascope as hs
from hepascope.demo.slide import SlideTruth, simulate_slide
from hepascope.explain.attention import save_attention
from hepascope.explain.heat import Heat
from hepascope.runtime.executor import in_this_process

SIDE_PX, MPP, TILE_UM = 1024, 0.5, 32
ORIGIN_PX = np.array([1234, 567])
MARKUP = "<img src=x onerror=alert(1)>&%41"
LEICA_XML = """<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">
<collection sizeX="2000000" sizeY="1500000"><image><device model="made up" version="1"/>
<pixels sizeX="{side}" sizeY="{side}"><dimension sizeX="{side}" sizeY="{side}" r="0" ifd="0"/></pixels>
<view sizeX="{side_nm}" sizeY="{side_nm}" offsetX="{x_nm}" offsetY="{y_nm}"/>
<scanSettings><objectiveSettings><objective>20</objective></objectiveSettings>
<illuminationSettings><illuminationSource>brightfield</illuminationSource></illuminationSettings>
</scanSettings></image></collection></scn>"""


@dataclass(frozen=True)
class Made:
    """The slide "bounded" is `pixels`, scanned at `origin_px` on a larger glass. The other is called `markup`."""

    root: Path
    pixels: np.ndarray
    truth: SlideTruth
    origin_px = ORIGIN_PX
    origin_um = ORIGIN_PX * MPP
    markup = MARKUP
    hot_box_um = (800, 480, 832, 512)


@pytest.fixture(scope="session")
def made(tmp_path_factory):
    """Everything that can be extracted from two simulated slides, with made-up scores and heat maps."""
    root = tmp_path_factory.mktemp("viewed")
    truth = simulate_slide(root / "source.tiff", 0, side_um=512)
    simulate_slide(root / f"slides/{MARKUP}.tiff", 1, side_um=320)
    pixels = tifffile.imread(root / "source.tiff")
    x_nm, y_nm = ORIGIN_PX * 500
    tifffile.imwrite(
        root / "slides/bounded.scn",
        pixels,
        tile=(256, 256),
        photometric="rgb",
        description=LEICA_XML.format(side=SIDE_PX, side_nm=SIDE_PX * 500, x_nm=x_nm, y_nm=y_nm),
        resolution=(1e4 / MPP,) * 2,
        resolutionunit="CENTIMETER",
        metadata=None,
    )
    listing = {"slide": ["slides/bounded.scn", f"slides/{MARKUP}.tiff"], "patient": ["a", "b"]}
    pd.DataFrame(listing).to_csv(root / "slides.csv", index=False)
    study = root / "study"
    with in_this_process():
        tiles = {"size_px": 2 * TILE_UM}
        hs.extract(root / "slides.csv", out=study, steps="tissue,nuclei", encoder="stain-texture", tiles=tiles)

    values = np.full((4, 5), np.nan)
    values[1, 2] = 0.5
    Heat("occlusion", values, TILE_UM, (736, 448), "").save(study / "explanations", "bounded")
    windows = {"left_um": [600], "top_um": [260], "right_um": [1162], "bottom_um": [822], "attention": [1.0]}
    save_attention(study / "explanations", "bounded", pd.DataFrame(windows), "")
    classes = ["HCC", "<b>ICC"]
    scores = {
        "patient": ["a", "b"],
        "model": "made-up",
        "p_HCC": [0.8, 0.9],
        "p_<b>ICC": [0.2, 0.1],
        "predicted": "HCC",
    }
    pd.DataFrame(scores).to_csv(study / "predictions.csv", index=False)
    pd.DataFrame({"patient": ["a", "b"], "label": classes}).to_csv(study / "outcomes.csv", index=False)
    return Made(root, pixels, truth)


@pytest.fixture
def study(made, tmp_path):
    return shutil.copytree(made.root / "study", tmp_path / "study")


@pytest.fixture
def viewer(study):
    with hs.view(study, port=0, wait=False) as running:
        yield running


@pytest.fixture
def ask(viewer):
    """The status and content of the test's own viewer's answer."""
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    def asked(path, method="GET", body=None, headers=None, **query):
        address = urllib.parse.urljoin(viewer.address, f"{path}?{urllib.parse.urlencode(query)}")
        data = None if body is None else json.dumps(body).encode()
        try:
            response = direct.open(urllib.request.Request(address, data, headers or {}, method=method))
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            is_json = response.headers.get_content_type() == "application/json"
            return response.status, json.load(response) if is_json else response.read()

    return asked
