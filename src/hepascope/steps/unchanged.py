"""Returning a finished run's result at once, if no file that it read or wrote has been touched since."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from hepascope.runtime.progress import say
from hepascope.settings import Settings, Strict, typed_path
from hepascope.steps.enrolment import Enrolment
from hepascope.steps.results import RunResult
from hepascope.store.atomic import replacing, write_text
from hepascope.store.fingerprint import fingerprint
from hepascope.store.study import OWN_NAMES, Study

FOLDER = ".last-run"  # it may be deleted, and is no part of the study's format
TABLES = ("slides", "predictions")


class _Record(Strict):
    stamp: str
    also_read: list[Path]
    conclusion: list[str]


@dataclass(frozen=True)
class LastRun:
    study: Study
    enrolled: Enrolment
    settings: Settings
    config: str | Path | None
    call: str  # the other arguments as given. Settings would not do: a second run inherits some from the first
    started_ns: int

    def result(self) -> RunResult | None:
        folder = self.study.root / FOLDER
        try:
            last = _Record.model_validate_json((folder / "run.json").read_bytes())
            if last.stamp != self._stamp(last.also_read):
                return None
            slides, predictions = (pd.read_parquet(folder / f"{name}.parquet") for name in TABLES)
        except OSError, ValueError:
            return None
        for line in ["Nothing has changed since the last run.", *last.conclusion]:
            say(line)
        metrics = json.loads((self.study.root / "metrics.json").read_bytes())
        return RunResult(slides, self.study.root, predictions, metrics)

    def remember(self, result: RunResult, conclusion: list[str], also_read: list[Path]) -> None:
        """A run in which a slide failed is not remembered, since the next must try that slide again."""
        folder = self.study.root / FOLDER
        (folder / "run.json").unlink(missing_ok=True)
        # What the user saved anew while the run went on may not be what it read.
        if result.failed or any(at >= self.started_ns for *_, at in _listing([*self._given, *also_read])):
            return
        for name in TABLES:
            with replacing(folder / f"{name}.parquet") as scratch:
                getattr(result, name).to_parquet(scratch)
        record = _Record(stamp=self._stamp(also_read), also_read=also_read, conclusion=conclusion)
        write_text(folder / "run.json", record.model_dump_json())

    @property
    def _given(self) -> list[Path]:
        settings = self.settings
        named = [*settings.clinical, settings.exclude, settings.splits, settings.nuclei_json, settings.nuclei_network]
        return [Path(path) for path in (*named, self.config and typed_path(self.config)) if path]

    def _stamp(self, also_read: Sequence[Path]) -> str:
        own = [study.root / name for study in (self.study, *self.enrolled.sources.donors) for name in OWN_NAMES]
        code = (path for path in Path(__file__).parents[1].rglob("*.*") if path.suffix != ".pyc")
        slides = [entry.model_dump(exclude={"found_in", "files", "measures"}) for entry in self.enrolled.entries]
        return fingerprint(self.call, Path.cwd(), slides, _listing([*self._given, *also_read, *own, *code]))


def _listing(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    files = (file for path in paths for file in (path.rglob("*") if path.is_dir() else [path]) if file.is_file())
    return sorted((str(file), (stat := file.stat()).st_size, stat.st_mtime_ns) for file in files)
