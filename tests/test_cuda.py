"""What runs on a GPU gives what a CPU gives, and gives it twice. These skip on a machine without CUDA."""

import numpy as np
import pandas as pd
import pytest
import timm
import torch

import hepascope as hs
from hepascope.models.catalogue import TABLES
from hepascope.runtime.executor import in_this_process
from hepascope.runtime.inference import Engine, agree

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")

CUDA, CPU = torch.device("cuda"), torch.device("cpu")
MODELS = [("survival", name) for name in ("ensemble", *TABLES["duxplore-table"][3:-1])]
MODELS += [("subtype", name) for name in ("ensemble", *TABLES["argus-table"][2:])]


@pytest.fixture(scope="module")
def extracted(simulated, tmp_path_factory):
    steps = "tiles,tissue,views,nuclei"
    out = tmp_path_factory.mktemp("extracted")
    return hs.extract(
        simulated.slides, out=out, steps=steps, encoder="stain-texture", patient_pattern=r"^SIM-\d+"
    ).folder


@pytest.mark.parametrize("preset", ["compact", "paper"])
@pytest.mark.parametrize(("task", "model"), MODELS)
def test_a_model_trains_the_same_twice_and_a_cpu_scores_with_it_alike(
    extracted, simulated, tmp_path, monkeypatch, task, model, preset
):
    monkeypatch.setattr("hepascope.steps.publishing.write_report", lambda *_: [])
    monkeypatch.setattr("hepascope.steps.predict.write_patient_pages", lambda *_: None)
    if preset == "paper":  # occluding maps for a ResNet-50 takes minutes
        monkeypatch.setattr("hepascope.steps.publishing.explain", lambda *_: [])
    flags = {"clinical": simulated.clinical, "task": task, "models": model, "preset": preset, "device": "cuda"}
    flags |= {"folds": 2, "training": {"inner_folds": 2, "max_epochs": 2}}
    first, second = (hs.run(extracted, out=tmp_path / name, **flags) for name in "AB")
    pd.testing.assert_frame_equal(first.predictions, second.predictions, check_exact=True)

    one = tmp_path / "one.csv"
    one.write_text(f"slide\n{simulated.slides / 'SIM-001-A.tiff'}\n")
    on_gpu = hs.predict(first.folder, one, out=tmp_path / "P", device="cuda").predictions
    on_cpu = hs.predict(first.folder, one, out=tmp_path / "P", device="cpu").predictions
    scores = on_gpu.filter(regex="^(risk$|p_)").columns
    np.testing.assert_allclose(on_gpu[scores], on_cpu[scores], atol=0.02)


def test_workers_extract_on_the_gpu_what_the_cpu_extracts(simulated, tmp_path):
    flags = {"encoder": "stain-texture", "steps": "tiles,nuclei"}
    with in_this_process(False):
        on_gpu = hs.extract(simulated.slides, out=tmp_path / "gpu", device="cuda", **flags).slides
    on_cpu = hs.extract(simulated.slides, out=tmp_path / "cpu", device="cpu", **flags).slides
    assert on_gpu["tiles"].tolist() == on_cpu["tiles"].tolist()
    assert on_gpu["nuclei"].sum() == pytest.approx(on_cpu["nuclei"].sum(), rel=0.005)


def test_an_encoder_that_really_runs_out_of_memory_goes_on_in_smaller_batches():
    images = np.random.default_rng(0).integers(256, size=(256, 224, 224, 3), dtype=np.uint8)
    network = timm.create_model("resnet18", num_classes=0)
    expected, engine = Engine(network, CPU)(images[-8:]), Engine(network, CUDA)
    torch.cuda.empty_cache()
    allowed = torch.cuda.memory_reserved() + 400 * 2**20
    torch.cuda.set_per_process_memory_fraction(allowed / torch.cuda.mem_get_info()[1])
    try:
        found = engine(images)
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert (agree(expected, found[-8:]), engine._most_images < 256) == (True, True)
