"""The manual's commands and programs, run as they are written, on a small simulated cohort.

Only the defaults are changed, to ones that take seconds, and figures and explanations are left out.
"""

import re
import shlex
import shutil
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest
from typer.testing import CliRunner

import hepascope as hs
from hepascope import cli, settings
from hepascope.demo.cohort import simulate_cohort
from hepascope.demo.outlines import outline_slides

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
QUICK = {"folds": 2, "training": {"inner_folds": 2, "max_epochs": 1}}
TRAIN = "hepascope run slides/ --clinical clinical.xlsx --task survival --out study/"


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands(page):
    lines = (line for block in blocks(page, "sh") for line in block.replace("\\\n", " ").splitlines())
    return [line for line in lines if line.startswith("hepascope ")]


def execute(line):
    (classifier, *_) = [path.parent.name for path in Path().glob("study/tissue/*/names.csv")] or [""]
    arguments = shlex.split(line.replace("/ID/", f"/{classifier}/"), comments=True)[1:]
    if "--names" in arguments:  # as the reader is told to
        names = pd.DataFrame({"pattern": range(1, 13), "class": ["tumour", "tumour", "tumour", "fibrosis"] * 3})
        names.to_csv(arguments[arguments.index("--names") + 1], index=False)
    result = CliRunner().invoke(cli.app, arguments, catch_exceptions=False)
    assert result.exit_code == 0, f"{line}\n{result.output}"


def speed_up(patch):
    resolve = settings.resolve_settings

    def quickly(*layers):
        # The cluster and the viewer's server have tests of their own.
        found = resolve(QUICK, *layers)
        return found.model_copy(update={"scheduler": None})

    patch.setattr("hepascope.steps.setup.resolve_settings", quickly)
    patch.setattr("hepascope.features.encoders.AUTO_ORDER", ("stain-texture",))
    patch.setattr("hepascope.report.page.rendered", lambda figure, simulated: {".svg": b""})
    patch.setattr("hepascope.steps.publishing.explain", lambda subjects: [])  # the demo's test makes them all
    patch.setattr("hepascope.steps.recalibration.FEWEST", 5)
    patch.setattr("uvicorn.Server.run", lambda server, sockets=(): [each.close() for each in sockets])


def with_all_columns(cohort):
    table = pd.read_csv(cohort.clinical).drop_duplicates("patient").drop(columns="slide").reset_index(drop=True)
    stage, label = (
        (table.index % 3).map(["I", "II", "III"].__getitem__),
        (table.index % 2).map(["HCC", "ICC"].__getitem__),
    )
    return table.assign(
        stage=stage, afp=10.0 ** (table.index % 4), label=label, diagnosis=label, event=(table.index % 7 > 0) * 1
    )


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The files that the manual speaks of."""
    desk = tmp_path_factory.mktemp("desk")
    first, second = (
        simulate_cohort(desk / name, patients=n, seed=n, side_um=400) for name, n in (("a", 20), ("b", 12))
    )
    shutil.copytree(outline_slides(first, 6), desk / "annotations")
    (desk / "tcga").mkdir()
    table, other = with_all_columns(first), with_all_columns(second)
    barcodes = [f"TCGA-{'DD' if row % 4 < 2 else 'G3'}-A{row:03d}" for row in table.index]
    for patient, barcode in zip(table["patient"], barcodes, strict=True):
        shutil.copy(first.slides / f"{patient}-A.tiff", desk / f"tcga/{barcode}-01Z-00-DX1.tiff")
    cdr = {"bcr_patient_barcode": barcodes, "type": ["LIHC"] * 12 + ["CHOL"] * 8}
    pd.DataFrame(cdr | {"OS": table["event"], "OS.time": 30 * table["time_months"]}).to_excel(
        desk / "cdr.xlsx", index=False
    )
    table.to_excel(desk / "clinical.xlsx", index=False)
    table.to_csv(desk / "clinical.csv", index=False)
    first.slides.rename(desk / "slides")
    (desk / "new-slides").mkdir()
    for path in second.slides.iterdir():
        path.rename(desk / "new-slides" / path.name.replace("SIM", "NEW"))
    other = other.assign(patient=other["patient"].str.replace("SIM", "NEW"))
    other.rename(columns={"stage": "pTNM"}).to_csv(desk / "second.csv", index=False)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(desk)
        speed_up(patch)
        execute(TRAIN)
    return desk


@pytest.fixture
def at_desk(desk, tmp_path, monkeypatch):
    for path in desk.iterdir():
        if path.name != "study":
            (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    speed_up(monkeypatch)


@pytest.mark.parametrize("page", [page for page in PAGES if commands(page)], ids=lambda page: page.stem)
def test_every_command_runs(page, desk, at_desk, real_encoder):
    lines = commands(page)
    first_use = next((line for line in lines if " study/" in line), "")
    # A page that begins with a study, or with the first study's own command, gets the one that was made for all.
    if "--out study/" not in first_use or first_use.startswith(TRAIN + " ") or first_use == TRAIN:
        shutil.copytree(desk / "study", "study")
    if "resnet18/" in " ".join(lines):
        from hepascope.features.encoders import encoder_files

        Path("resnet18").symlink_to(encoder_files(real_encoder("resnet18"), None)[0].parent)
    for line in lines:
        execute(line)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.stem)
def test_every_program_runs(page, desk, at_desk, monkeypatch):
    slide = next(desk.glob("slides/*.tiff"))
    opened = hs.open_slide
    monkeypatch.setattr(hs, "open_slide", lambda path, **options: opened(slide, **options))
    with opened(slide) as each:
        known = {"rgb": each.read(100, 100, 256, 0.25)}
    if page.stem == "nuclei":
        known["path"] = hs.extract(slide, out="nuclei", steps="nuclei").folder / f"nuclei/{slide.stem}.parquet"
    if page.stem == "clusters":
        scripts = as_if_on_slurm(monkeypatch)
    for program in blocks(page, "python"):
        exec(program, known)
    if page.stem == "clusters":
        assert re.search(r"--cpus-per-task=8.*OMP_NUM_THREADS=8.*--nthreads 1 ", scripts[0], re.DOTALL)
    assert "hs" in known


def as_if_on_slurm(patch):
    """The job script is made, and nothing is started."""
    from dask_jobqueue.slurm import SLURMJob

    scripts = []

    @contextmanager
    def cluster(scheduler_options, **options):
        scripts.append(SLURMJob("tcp://head-node:8786", **options).job_script())
        yield SimpleNamespace(scale=lambda jobs: None, scheduler_address="tcp://head-node:8786")

    patch.setattr("dask_jobqueue.SLURMCluster", cluster)
    patch.setattr(hs, "run", partial(hs.run, models="linear"))
    return scripts


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.stem)
def test_every_link_and_script_leads_somewhere(page):
    text = page.read_text()
    for name, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", text)):
        target = page.parent / name if name else page
        assert target.exists(), name
        if anchor:
            titles = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]
    for script in re.findall(r"(?:benchmarks|recipes|tests)/[\w/]+\.py", text):
        assert (ROOT / script).is_file(), script
