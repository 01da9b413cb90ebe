import pytest

from hepascope.errors import InputError
from hepascope.store.atomic import replacing
from hepascope.store.fingerprint import content_identity
from hepascope.store.study import Study


def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("old")

    def interrupted():
        with replacing(path) as scratch:
            scratch.write_text("half")
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("table.csv", "old")]


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_identity_follows_content_and_not_name(tmp_path, size):
    contents = {"a": bytes(size), "b": bytes(size), "changed": bytes(size - 1) + b"x", "longer": bytes(size + 1)}
    for name, content in contents.items():
        (tmp_path / name).write_bytes(content)
    a, b, changed, longer = (content_identity([tmp_path / name]) for name in contents)
    assert a == b
    assert len({a, changed, longer}) == 3


def test_no_slide_name_leaves_its_folder_or_takes_anothers_file(tmp_path):
    study = Study(tmp_path)
    paths = [study.tiles(name) for name in ("../x", "a/b", "a%2Fb", "a\\b", "..", "C:x", "肝 1.2")]
    assert {path.parent for path in paths} == {tmp_path / "features" / "tiles"}
    assert len(set(paths)) == len(paths)
    assert paths[-1].name == "肝 1.2.h5"


def test_a_second_writer_is_refused_until_the_first_ends(tmp_path):
    with Study(tmp_path).locked(), pytest.raises(InputError, match="Another Hepascope run"), Study(tmp_path).locked():
        pass
    (tmp_path / "features").mkdir()
    (tmp_path / "features" / ".partial-1.h5").touch()
    with Study(tmp_path).locked():
        assert not list((tmp_path / "features").iterdir())


def test_a_folder_with_the_users_own_files_of_our_names_is_refused(tmp_path):
    (tmp_path / "notes.txt").touch()
    Study(tmp_path).check_writable_as("study")
    (tmp_path / "slides.csv").touch()
    with pytest.raises(InputError, match=r"already holds slides\.csv"):
        Study(tmp_path).check_writable_as("study")


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "study.toml").write_text("format = 2")
    with pytest.raises(InputError, match=r"format 2.*Upgrade"):
        Study(tmp_path).manifest()


def test_the_next_writer_removes_a_killed_write_beside_the_users_files(tmp_path):
    with replacing(tmp_path / "slides.csv") as scratch:
        scratch.touch()
    scratch.touch()
    (tmp_path / ".partial-notes.txt").touch()
    with Study(tmp_path).locked():
        assert [path.name for path in tmp_path.glob(".partial-*")] == [".partial-notes.txt"]


def test_a_tilde_that_names_no_user_is_part_of_the_name(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert Study.at("~1").root == tmp_path.resolve() / "~1"
