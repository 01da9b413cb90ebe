"""Sound files, damaged at random from fixed seeds. Each must be read, or refused with a message; nothing else.

HEPASCOPE_FUZZ_SCALE=30 tries thirty times as many. What such runs have found is kept in the tests of each reader.
"""

import io
import json
import os
import random
import re
import tomllib
import warnings
import zipfile

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import tifffile
import tomli_w
import torch

from hepascope.cohort.imported_splits import read_splits
from hepascope.cohort.matching import build_cohort
from hepascope.cohort.slide_table import read_slide_table
from hepascope.errors import InputError
from hepascope.features.bags import read_bag
from hepascope.features.encoders import pin_encoder
from hepascope.nuclei.imported import read_polygons
from hepascope.settings import CohortSettings
from hepascope.slides.annotations import read_annotations
from hepascope.slides.slide import open_slide
from hepascope.steps.setup import pinned_encoder, settle
from hepascope.store.study import Study

SCALE = int(os.environ.get("HEPASCOPE_FUZZ_SCALE", "1"))
WORDS = [
    *("", " ", "-", "+", "0", "1", "-1", "1.0", "1,5", "1e999", "nan", "9" * 30, "²", "٣", "é", "肝", "=", "'", '"'),
    *(
        ",",
        ";",
        "\t",
        "\n",
        "#",
        "/",
        "..",
        "~",
        "~nobody here",
        "%",
        "<",
        "&",
        "\0",
        "NA",
        "Total",
        "TCGA-AA-0001",
        "001",
        "002",
    ),
    *("patient", "slide", "name", "event", "OS", "time_days", "site", "fold", "train", "test", "dead", "2019-02-03"),
]
VALUES = [
    *WORDS,
    None,
    True,
    0,
    -1,
    0.5,
    10**30,
    10**400,
    1e-320,
    1e300,
    float("nan"),
    [],
    {},
    [[]],
    [0],
    [[0, 0]],
    {"a": 1},
]


def retyped(content, chance):
    pieces = re.findall(r"[\w.]+|.", content.decode(), re.DOTALL)
    for _ in range(chance.randint(1, 4)):
        at = chance.randrange(len(pieces))
        pieces[at : at + chance.choice([0, 1, 1, 1, 6])] = [chance.choice(chance.choice([WORDS, WORDS, pieces]))]
    return "".join(pieces).encode()


def rebuilt(tree, chance):
    """The tree with one node removed or replaced."""
    if not (tree and isinstance(tree, dict | list)) or chance.random() < 0.15:
        return chance.choice(VALUES)
    tree, key = tree.copy(), chance.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
    if chance.random() < 0.15:
        del tree[key]
    else:
        tree[key] = rebuilt(tree[key], chance)
    return tree


def rebuilt_json(content, chance):
    return json.dumps(rebuilt(json.loads(content), chance)).encode()


def rebuilt_toml(content, chance):
    try:
        return tomli_w.dumps(rebuilt(tomllib.loads(content.decode()), chance)).encode()
    except TypeError, AttributeError:  # TOML cannot hold that tree
        return retyped(content, chance)


def corrupted(content, chance):
    """Cut short, or with a few bytes changed near the start, where the metadata is."""
    if chance.random() < 0.1:
        return content[: chance.randrange(len(content))]
    damaged = bytearray(content)
    for _ in range(chance.randint(1, 4)):
        damaged[chance.randrange(min(len(content), 2200))] = chance.choice([0, 1, 127, 255, chance.randrange(256)])
    return bytes(damaged)


def retyped_inside(content, chance):
    with zipfile.ZipFile(io.BytesIO(content)) as sound, zipfile.ZipFile(buffer := io.BytesIO(), "w") as damaged:
        target = chance.choice([name for name in sound.namelist() if re.search(r"sheet1|workbook\.xml$", name)])
        for name in sound.namelist():
            damaged.writestr(name, retyped(sound.read(name), chance) if name == target else sound.read(name))
    return buffer.getvalue()


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(file):
    book = openpyxl.Workbook()
    for line in CLINICAL.decode().split():
        book.active.append(line.split(","))
    book.save(file)


def hdf5(file):
    with h5py.File(file, "w") as stored:
        # Text of a fixed length: on a damaged heap of other texts libhdf5 itself can loop for ever, as the docs say.
        stored.create_dataset("features", data=FEATURES).attrs["encoder"] = np.bytes_("uni")
        stored.create_dataset("coords", data=np.arange(8).reshape(4, 2)).attrs["patch_size"] = 256


def tiff(**options):
    pixels = np.random.default_rng(0).integers(120, 200, (48, 64, 3), np.uint8)
    return saved(lambda file: tifffile.imwrite(file, pixels, resolution=(2e4, 2e4), resolutionunit=3, **options))


def cohort(**flags):
    def read(path):
        key = "clinical" if flags else "exclude"
        build_cohort(pd.DataFrame({"slide": IDS}), CohortSettings(**{key: path}, **flags))

    return read


def splits(path):
    read_splits(path, pd.DataFrame({"label": list("ABAB")}, index=pd.Index(IDS, name="patient")))


def slide(path):
    with open_slide(path) as opened:
        for coarser in (1, 2.5):
            assert opened.read(0, 0, 48, opened.mpp * coarser).shape == (48, 48, 3)


def nuclei(path):
    assert np.isfinite(read_polygons(path, 0.25, None).centres_um).all()


def study(path):
    pinned_encoder(settle(None, stored := Study.at(path.parent), path, {}), stored)


IDS = ["001", "002", "003", "004"]
FEATURES = np.arange(24, dtype=np.float32).reshape(4, 6)
CLINICAL = b"""patient,slide,time_days,event,label,age,stage,site
001,001,380,1,HCC,61,II,A\n002,002,1300,0,ICC,55,I,B\n003,003,122,1,HCC,70,IV,A\n004,004,900,0,ICC,48,I,B\n"""
DATED = (
    b"id;surgery_date;death_date;last_follow_up;status\n001;25.03.2019;01.02.2020;;dead\n002;2018-11-25;;44000;alive\n"
)
VISITS = b"id\tvital_status\tdeath_days_to\tlast_contact_days_to\n1\tAlive\t\t90\n1\tDead\t380\t\n2\tAlive\t\t700\n"
SQUARE = [[0, 0], [90, 0], [90, 90], [0, 90], [0, 0]]
GEOJSON = {
    "type": "Feature",
    "geometry": {"type": "Polygon", "coordinates": [SQUARE]},
    "properties": {"objectType": "annotation", "classification": {"name": "Tumor"}},
}
CORNERS = "".join(f'<Coordinate Order="{order}" X="{x}" Y="{y}"/>' for order, (x, y) in enumerate(SQUARE))
ASAP = f'<ASAP_Annotations><Annotation Type="Polygon" PartOfGroup="tumour">{CORNERS}</Annotation></ASAP_Annotations>'
NUCLEUS = {"contour": SQUARE, "type": 1}
STUDY = {"format": 1, "kind": "study", "slides": "a", "clinical": ["b.csv"], "task": "survival", "models": ["linear"]}
STUDY |= {"encoder": "stain-texture", "folds": 5, "splits": "c.csv", "tiles": {"mpp": 0.5}, "where": ["a=b"]}
STUDY["pinned_encoder"] = pin_encoder("stain-texture").model_dump(mode="json")
APERIO = "Aperio Image Library\n64x48 (32x32) JPEG/RGB|AppMag = 20|MPP = 0.499"

# The file's name, its sound content, how it is damaged, its reader, and how many damaged copies are tried.
CASES = {
    "survival table": ("a.csv", CLINICAL, retyped, cohort(task="survival", covariates="age,stage"), 40),
    "subtype table": ("a.csv", CLINICAL, retyped, cohort(task="subtype", where="site=A,B"), 20),
    "table of dates": ("a.csv", DATED, retyped, cohort(task="survival"), 30),
    "table of visits": ("a.tsv", VISITS, retyped, cohort(task="survival"), 30),
    "workbook": ("a.xlsx", saved(workbook), retyped_inside, cohort(task="survival"), 3),
    "workbook archive": ("a.xlsx", saved(workbook), corrupted, cohort(task="survival"), 3),
    "slide table": (
        "a.csv",
        b"slide,name,patient,mpp\na.svs,a,001,0.5\nb/c.svs,,002,\n",
        retyped,
        read_slide_table,
        40,
    ),
    "exclusions": ("a.csv", b"# left out\npatient,why\n001,blurred\n002,\n", retyped, cohort(), 40),
    "folds": ("a.csv", b"patient,repeat,fold\n001,0,0\n002,0,0\n003,0,1\n004,0,1\n", retyped, splits, 20),
    "roles": ("a.csv", b"id,fold_0,fold_1\n1,val,train\n2,val,train\n3,train,val\n4,train,val\n", retyped, splits, 20),
    "lists": ("a.csv", b",train,test\n0,001,003\n1,002,004\n", retyped, splits, 20),
    "GeoJSON": ("a.geojson", json.dumps([GEOJSON]).encode(), rebuilt_json, read_annotations, 200),
    "ASAP": ("a.xml", ASAP.encode(), retyped, read_annotations, 200),
    "HoVer-Net": ("a.json", json.dumps({"mag": 40, "nuc": {"1": NUCLEUS}}).encode(), rebuilt_json, nuclei, 200),
    "CellViT": (
        "a.json",
        json.dumps({"type_map": {"1": "Dead"}, "cells": [NUCLEUS]}).encode(),
        rebuilt_json,
        nuclei,
        200,
    ),
    "HDF5": ("a.h5", saved(hdf5), corrupted, read_bag, 100),
    "NumPy": ("a.npy", saved(lambda file: np.save(file, FEATURES)), corrupted, read_bag, 100),
    "PyTorch": ("a.pt", saved(lambda file: torch.save(torch.tensor(FEATURES), file)), corrupted, read_bag, 100),
    "Aperio": (
        "a.svs",
        tiff(tile=(32, 32), compression="jpeg", description=APERIO, metadata=None),
        corrupted,
        slide,
        100,
    ),
    "OME-TIFF": ("a.tif", tiff(ome=True, compression="zlib", metadata={"PhysicalSizeX": 0.5}), corrupted, slide, 100),
    "plain TIFF": ("a.tif", tiff(metadata=None, rowsperstrip=16), corrupted, slide, 100),
    "study.toml": ("study.toml", tomli_w.dumps(STUDY).encode(), rebuilt_toml, study, 100),
}


@pytest.mark.parametrize("kind", CASES)
def test_a_damaged_file_is_read_or_refused(tmp_path, record_property, kind):
    name, sound, damage, read, rounds = CASES[kind]
    (path := tmp_path / name).write_bytes(sound)
    read(path)
    escaped = {}
    for seed in range(rounds * SCALE):
        path.write_bytes(damage(sound, random.Random(seed)))
        try:
            with warnings.catch_warnings(action="ignore"):  # libraries may remark on what they then read or refuse
                read(path)
        except InputError:
            pass
        except Exception as error:
            escaped.setdefault(repr(error)[:70], seed)
    assert escaped == {}
    record_property("damaged_files", rounds * SCALE)
