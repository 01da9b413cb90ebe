import inspect
import json
import shutil
import subprocess
import sys

import pytest

from hepascope import cli
from hepascope.settings import Settings


@pytest.fixture
def command(monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["hepascope", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            cli.main()
        return stop.value.code, *capsys.readouterr()

    return call


def test_help_loads_no_heavy_library():
    code = "import sys, hepascope.cli; print(*{'torch', 'numpy', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == ""


def test_every_flag_is_a_key_and_every_plain_key_a_flag():
    commands = (cli.check, cli.extract, cli.run, cli.predict)
    flags = {name for function in commands for name in inspect.signature(function).parameters}
    actions = {"out", "config", "overwrite", "as_json", "study"}
    actions |= {"fold_model", "recalibrate", "own_ids", "tumour_annotations", "pathfinder_maps"}  # of one prediction
    tables = {name for name, field in Settings.model_fields.items() if hasattr(field.default, "model_dump")}
    assert flags - actions == set(Settings.model_fields) - tables


def test_run_predict_and_export(command, bags, tmp_path):
    study, bundle = tmp_path / "study", tmp_path / "bundle"
    arguments = ("--clinical", bags.clinical, "--task", "survival", "--models", "linear", "--where", "label=HCC,ICC")
    status, printed, _ = command("run", bags.folder, *arguments, "--out", study)
    assert status == 0
    assert f"60 patients, {bags.table['event'].sum()} deaths, median follow-up" in printed
    assert command("export", study, "--format", "bundle", "--out", bundle)[0] == 0
    assert command("predict", bundle, bags.folder, "--out", tmp_path / "new")[0] == 0
    assert (tmp_path / "new" / "predictions.csv").is_file()


def test_check_prints_only_json_when_asked(command, bags):
    status, printed, _ = command("check", bags.folder, "--clinical", bags.clinical, "--task", "subtype", "--json")
    summary = json.loads(printed)
    assert (status, summary["patients"], summary["classes"]) == (0, 60, {"HCC": 30, "ICC": 30})
    assert {"slide": "000", "status": "ok", "reason": "", "mpp": None}.items() <= summary["slides"][0].items()


def test_wrong_input_is_one_message_and_status_2(command, tmp_path):
    status, _, error = command("extract", tmp_path / "[red]nowhere", "--out", tmp_path / "study")
    assert status == 2
    assert error.count("\n") == 1
    assert "[red]nowhere does not exist" in error
    assert not (tmp_path / "study").exists()


def test_a_failed_slide_gives_status_3(command, simulated, tmp_path):
    (tmp_path / "slides").mkdir()
    shutil.copy(simulated.slides / "SIM-001-A.tiff", tmp_path / "slides")
    (tmp_path / "slides" / "[b]roken.svs").write_bytes(b"not a slide")
    status, printed, _ = command("extract", tmp_path / "slides", "--out", tmp_path / "S", "--encoder", "stain-texture")
    assert status == 3
    assert "failed [b]roken" in printed
    assert (tmp_path / "S" / "features" / "tiles" / "SIM-001-A.h5").is_file()


def test_ctrl_c_says_how_to_go_on(command, monkeypatch):
    def interrupt(**_):
        raise KeyboardInterrupt

    monkeypatch.setattr(cli.hs, "extract", interrupt)
    status, _, error = command("extract", "slides", "--out", "study")
    assert (status, "the same command goes on" in error) == (130, True)


@pytest.mark.parametrize("rest", ["view", "teach --patterns 3", "export --out B", "predict slides --out P"])
def test_a_mistyped_study_is_called_missing(command, rest, tmp_path):
    name, *others = rest.split()
    status, _, error = command(name, tmp_path / "stduy", *others)
    assert (status, f"There is no folder {tmp_path / 'stduy'}." in error) == (2, True)


def test_a_folder_that_cannot_be_written_is_named_in_words(command, bags):
    flags = ("--clinical", bags.clinical, "--task", "survival", "--out", bags.clinical / "study")
    status, _, error = command("run", bags.folder, *flags)
    assert (status, error) == (2, f"Error: {bags.clinical / 'study'}: Not a directory.\n")
