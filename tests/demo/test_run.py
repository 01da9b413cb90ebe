import pytest

import hepascope as hs


@pytest.fixture(scope="module")
def result(tmp_path_factory, quick):
    sizes = {"biopsies": 9, "biopsy_um": 900, "resections": 18, "resection_um": 600}
    return hs.demo(tmp_path_factory.mktemp("demo"), **sizes, **quick)


def test_the_subtype_half_runs_argus_with_all_its_explanations(result):
    study = result.subtype
    assert study.metrics["primary"] == "ensemble"
    assert {"argus", "linear"} <= study.metrics["models"].keys()
    assert len(list(study.folder.glob("explanations/attention/*.h5"))) == len(study.slides)
    drawn = {path.stem for path in study.folder.glob("figures/*")}
    assert {"attention_1_map", "attention_1_window_1", "attention_1_detail_1", "attention_cells"} <= drawn
    assert "Kruskal-Wallis" in study.report.read_text(encoding="utf-8")


def test_the_survival_half_runs_duxplore_on_named_tissue(result):
    study = result.survival
    assert study.metrics["primary"] == "ensemble"
    assert {"duxplore", "macro-net", "micro-net", "linear"} <= study.metrics["models"].keys()
    assert len(list(study.folder.glob("explanations/occlusion/*.h5"))) == len(study.slides)
    assert "FIB-edge" in study.report.read_text(encoding="utf-8")


def test_everything_is_marked_as_simulated(result):
    for study in (result.subtype, result.survival):
        assert study.metrics["simulated"]
        assert not study.failed
        for path in (study.report, *study.folder.glob("figures/*.svg"), *study.folder.glob("tables/*.csv")):
            assert "simulated" in path.read_text(encoding="utf-8").lower(), path
