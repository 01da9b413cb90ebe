"""Whatever stops a run, the same command then gives what an unbroken run gives."""

import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import hepascope as hs
from hepascope.runtime.executor import in_this_process
from hepascope.store.study import Study

RESULTS = ("predictions.csv", "slide_predictions.csv", "splits.csv", "metrics.json", "slides.csv")

CRASHING_DECODER = """
import os, sys
if "loky" in " ".join(sys.orig_argv):
    sys.addaudithook(lambda name, given: name == "open" and "003-A.tiff" in str(given[0]) and os.kill(os.getpid(), 9))
"""


@pytest.fixture(scope="module")
def flags(simulated, quick):
    given = {"slides": str(simulated.slides), "clinical": str(simulated.clinical), "task": "survival"}
    return given | quick | {"encoder": "stain-texture", "models": "abmil,linear,fractions"}


@pytest.fixture(scope="module")
def unbroken(flags, tmp_path_factory):
    return hs.run(**flags, out=tmp_path_factory.mktemp("unbroken")).folder


def assert_same(study, unbroken, names=RESULTS):
    weights = [path.relative_to(unbroken) for path in unbroken.glob("models/*/*.safetensors")]
    for name in (*names, *weights):
        assert (study / name).read_bytes() == (unbroken / name).read_bytes(), name
    assert not list(study.rglob(".partial-*"))


def test_twenty_kills_a_full_disk_and_ctrl_c_change_nothing(flags, tmp_path):
    script = Path(__file__).with_name("interrupted.py")
    command = [sys.executable, script, json.dumps(flags | {"out": str(tmp_path / "broken")}), tmp_path / "unbroken"]
    ended = subprocess.run(
        command, capture_output=True, text=True, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
    )
    report = json.loads(ended.stderr.splitlines()[-1])
    assert [status for fault, status in report["endings"] if fault == "kill"] == [-signal.SIGKILL] * 20, ended.stderr
    assert {status for fault, status in report["endings"] if fault != "kill"} == {7}
    assert report["last"] == [0, 0]
    assert_same(tmp_path / "broken", tmp_path / "unbroken")


def test_a_slide_that_crashes_its_decoder_fails_alone_and_is_tried_again(simulated, unbroken, tmp_path, monkeypatch):
    def extract():
        return hs.extract(simulated.slides, out=tmp_path / "S", encoder="stain-texture")

    (tmp_path / "sitecustomize.py").write_text(CRASHING_DECODER)
    with monkeypatch.context() as patch, in_this_process(False):
        patch.setenv("PYTHONPATH", str(tmp_path))
        crashed = extract()
    assert crashed.failed == ["SIM-003-A"]
    assert "crashed its worker" in crashed.slides.set_index("slide")["reason"]["SIM-003-A"]
    assert extract().failed == []
    for path in unbroken.glob("features/tiles/*.h5"):
        assert (tmp_path / "S/features/tiles" / path.name).read_bytes() == path.read_bytes()


def test_a_slide_replaced_under_its_name_is_extracted_again(simulated, flags, unbroken, tmp_path):
    slides = shutil.copytree(simulated.slides, tmp_path / "slides")
    shutil.copy(slides / "SIM-001-A.tiff", slides / "SIM-002-A.tiff")
    hs.extract(slides, out=tmp_path / "S", encoder="stain-texture")
    shutil.copy(simulated.slides / "SIM-002-A.tiff", slides)
    hs.run(**flags | {"slides": slides}, out=tmp_path / "S")
    assert_same(tmp_path / "S", unbroken, RESULTS[:-1])


def test_a_half_finished_study_goes_on_where_it_was_moved_to(flags, unbroken, tmp_path, capsys):
    moved = shutil.copytree(unbroken, tmp_path / "moved")
    for path in [*moved.glob("models/abmil/fold-0-1.*"), moved / "predictions.csv"]:
        path.unlink()
    hs.run(**flags, out=moved)
    assert capsys.readouterr().out.count("already done, 0 to do") == 2
    assert_same(moved, unbroken)


def test_a_second_run_is_turned_away_and_touches_nothing(flags, unbroken):
    def listing():
        return {path: path.stat().st_mtime_ns for path in unbroken.rglob("*") if path.name != ".lock"}

    before = listing()
    with Study.at(unbroken).locked(), pytest.raises(hs.InputError, match="Another Hepascope run"):
        hs.run(**flags, seed=1, overwrite=True, out=unbroken)
    assert listing() == before


def test_a_scanners_file_that_crashes_its_reader_on_opening_fails_alone(simulated, tmp_path):
    # OpenSlide follows a null pointer where a Leica image lacks its device and objective.
    image = '<image><pixels sizeX="64" sizeY="64"><dimension sizeX="64" sizeY="64" r="0" ifd="0"/></pixels>{}</image>'
    view = '<view sizeX="900" sizeY="900" offsetX="{0}" offsetY="0"/><scanSettings><illuminationSettings>'
    view += "<illuminationSource>brightfield</illuminationSource></illuminationSettings></scanSettings>"
    root = '<?xml version="1.0"?><scn xmlns="http://www.leica-microsystems.com/scn/2010/10/01">'
    xml = f'{root}<collection sizeX="9000" sizeY="9000">{image.format(view.format(9))}</collection></scn>'
    tifffile.imwrite(
        tmp_path / "a.scn", shape=(64, 64, 3), dtype="uint8", tile=(64, 64), description=xml, metadata=None
    )
    shutil.copy(simulated.slides / "SIM-001-A.tiff", tmp_path)
    with in_this_process(False):
        slides = hs.extract(tmp_path, out=tmp_path / "S", encoder="stain-texture").slides.set_index("slide")
    assert slides["status"].to_dict() == {"SIM-001-A": "ok", "a": "failed"}


def test_a_feature_file_on_which_hdf5_loops_for_ever_fails_alone(tmp_path, monkeypatch):
    for name in "ab":
        with h5py.File(tmp_path / f"{name}.h5", "w") as file:
            file.create_dataset("features", data=np.eye(4) + ord(name)).attrs["encoder"] = "any"
    content = bytearray((tmp_path / "a.h5").read_bytes())
    heap = content.index(b"GCOL") + 16
    content[heap : heap + 16] = bytes(16)  # a piece of text heap that has no length
    (tmp_path / "a.h5").write_bytes(content)
    monkeypatch.setattr("hepascope.steps.inspection.OPENING_S", 2)
    with in_this_process(False):
        slides = hs.check(tmp_path).slides
    assert slides["status"].tolist() == ["failed", "ok"]
