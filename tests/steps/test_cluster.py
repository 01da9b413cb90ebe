"""A real scheduler and two workers, on loopback."""

import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import hepascope as hs


@pytest.fixture
def cluster(tmp_path):
    def start(*arguments):
        command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1", "--no-dashboard"]
        processes.append(subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL))

    processes, file = [], tmp_path / "scheduler.json"
    environment = os.environ | {"OMP_NUM_THREADS": "1", "DASK_TEMPORARY_DIRECTORY": str(tmp_path)}
    try:
        start("scheduler", "--port", "0", "--dashboard-address", "127.0.0.1:0", "--scheduler-file", file)
        while not (file.exists() and file.read_text().strip().endswith("}")):
            assert processes[0].poll() is None
            time.sleep(0.1)
        address = json.loads(file.read_text())["address"]
        for _ in range(2):
            start("worker", address, "--nthreads", "1", "--no-nanny", "--memory-limit", "0")
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(cluster, simulated, quick, tmp_path, monkeypatch):
    address, workers = cluster
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # as the workers have
    flags = {"clinical": simulated.clinical, "task": "survival", "encoder": "stain-texture", **quick}
    flags |= {"models": "abmil,fractions"}
    # In a new process, as the workers are: one that has run all other tests rounds the last bit differently.
    program = "import hepascope, json, sys; hepascope.run(**json.loads(sys.argv[1]))"
    given = json.dumps(flags | {"slides": simulated.slides, "out": tmp_path / "local"}, default=str)
    subprocess.run([sys.executable, "-c", program, given], check=True)
    with ThreadPoolExecutor(1) as background:
        running = background.submit(hs.run, simulated.slides, out=tmp_path / "shared", scheduler=address, **flags)
        while len(list(tmp_path.glob("shared/records/tiles/*.json"))) < 3 and not running.done():
            time.sleep(0.01)
        workers[0].kill()
        assert not (tmp_path / "shared/predictions.csv").exists()
        shared = running.result()
    for name in ("slides.csv", "predictions.csv", "metrics.json"):
        assert (shared.folder / name).read_bytes() == (tmp_path / "local" / name).read_bytes(), name
    assert "scheduler" not in (shared.folder / "study.toml").read_text()


def test_an_address_that_is_none_is_named(bags, tmp_path):
    with pytest.raises(hs.InputError, match="No Dask scheduler answers at nonsense://"):
        hs.run(bags.folder, clinical=bags.clinical, task="survival", out=tmp_path / "S", scheduler="nonsense://a")
