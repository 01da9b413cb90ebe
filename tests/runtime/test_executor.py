import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from hepascope.errors import InputError
from hepascope.runtime import device
from hepascope.runtime.executor import Executor, in_this_process
from hepascope.runtime.jobs import WorkerDied

# Workers cannot import this file, so their work is `eval`, and their tasks are expressions.
PID = "__import__('os').getpid()"


@pytest.fixture
def executor(tmp_path):
    with in_this_process(False):
        yield Executor(tmp_path, None, "cpu", workers=2, threads=1)


def test_a_task_that_crashes_its_workers_ends_alone_and_one_that_lost_its_worker_is_repeated(executor, tmp_path):
    crashes = f"__import__('os').kill({PID}, {signal.SIGKILL:d})"
    marker = f"__import__('pathlib').Path({str(tmp_path / 'tried')!r})"
    crashes_once = f"'second try' if {marker}.exists() else ({marker}.touch(), {crashes})"
    results = dict(executor.map(eval, [crashes, crashes_once, PID, "6 * 7"]))
    assert [results[task] for task in (crashes, crashes_once, "6 * 7")] == [WorkerDied(), "second try", 42]
    assert results[PID] != os.getpid()


def test_an_error_stops_the_other_tasks_and_the_next_work_goes_on(executor, tmp_path):
    slow = f"__import__('time').sleep(600) or open({str(tmp_path / 'late')!r}, 'w')"
    with pytest.raises(ZeroDivisionError):
        list(executor.map(eval, [slow, "1 / 0"]))
    assert list(executor.map(abs, [-1])) == [(-1, 1)]


def test_a_worker_that_cannot_see_the_study_says_so(executor, tmp_path):
    with pytest.raises(InputError, match="cannot see"):
        list(Executor(tmp_path / "unshared", None, "cpu", 1, 1).map(abs, [1]))


def test_workers_do_not_outlive_a_killed_run(tmp_path):
    task = f"print({PID}, flush=True) or __import__('time').sleep(600)"
    script = f"""
import pathlib
from hepascope.runtime import executor
list(executor.Executor(pathlib.Path(), None, "cpu", 1, 1).map(eval, [{task!r}]))
"""
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as run:
        worker = psutil.Process(int(run.stdout.readline()))
        run.kill()
        assert run.stdout.read() == b""  # returns only once the worker has let go of the pipe
    time.sleep(0.2)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


@pytest.mark.parametrize(
    ("name", "visible", "expected"), [("cuda", None, ["0", "1"]), ("cuda", "5,3", ["5", "3"]), ("cuda:1", None, [])]
)
def test_each_gpu_that_the_run_may_use_gets_its_own_workers(monkeypatch, name, visible, expected):
    monkeypatch.setattr(device, "choose_device", device.torch.device)
    monkeypatch.setattr(device.torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible or "")
    assert device.worker_gpus(name) == expected
