"""Peak memory while ARGUS trains on, scores and explains a simulated slide of 1,500 windows and 3 million nuclei."""

import resource
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from argus_cohorts import scattered, write_slide

from hepascope.explain.attention import attention_heat, window_table
from hepascope.models.argus.model import SIZES, Argus
from hepascope.models.cases import Case, Labelled
from hepascope.models.tasks import Subtype
from hepascope.settings import ModelSettings

WINDOWS, NUCLEI_PER_WINDOW, ENCODER_WIDTH = 1500, 2000, 1024  # the width is UNI's
CLASSES = ("HCC", "ICC")


def report(work: str, started_s: float) -> None:
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{work}: {time.process_time() - started_s:.1f} CPU-seconds; peak so far {peak_gb:.2f} GB", flush=True)


def measure(case: Case, preset: str) -> None:
    """Every patient of a full batch has the large slide. Two steps, so that one meets the optimiser's state."""
    settings = ModelSettings(preset=preset, training={"max_epochs": 2})
    model = Argus(Subtype(CLASSES), settings, torch.device("cpu"))
    labels = np.resize(CLASSES, model.schedule.patients_per_batch)
    patients = Labelled([case] * len(labels), pd.DataFrame({"label": labels}))
    started_s = time.process_time()
    model.fit(patients, patients.where(np.arange(len(labels)) < len(CLASSES)), seed=0)
    report(f"{preset}, training", started_s)
    started_s = time.process_time()
    model.predict([case])
    report(f"{preset}, scoring all windows", started_s)
    started_s = time.process_time()
    attention_heat(window_table(case.windows[0], model.attention(case)), "")
    report(f"{preset}, attention map and cell counts", started_s)


def main() -> None:
    random = np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        tables = (scattered(random, NUCLEI_PER_WINDOW) for _ in range(WINDOWS))
        slide = write_slide(Path(folder) / "large", random.normal(size=(WINDOWS, 2 * ENCODER_WIDTH)), tables)
        report(f"Simulating {len(slide.xy_um):,} windows and {sum(slide.nuclei_file.counts.values()):,} nuclei", 0)
        for preset in SIZES:
            measure(Case(windows=(slide,)), preset)


if __name__ == "__main__":
    main()
