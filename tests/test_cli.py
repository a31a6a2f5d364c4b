import json
import os
import pty
import subprocess

import pytest

import modeseek
from helpers import COMMAND, assert_same_stores, cli, cli_here


def test_demo_then_info(tmp_path):
    said = cli("demo", cwd=tmp_path).stdout
    assert "4 done" in said
    n_nuclei = modeseek.open(tmp_path / "demo-nuclei.zarr").metrics.n_regions.item()
    assert n_nuclei == pytest.approx(125, rel=0.06) and f"has {n_nuclei} nuclei" in said
    assert "4 done, 0 failed" in cli_here("info", tmp_path / "demo.zarr").stdout
    facts = json.loads(cli("info", "demo.zarr", "--json", cwd=tmp_path).stdout)
    assert facts["done"] == 4 and 0.9 < facts["metrics"]["refined"]["U"]["median"] < 1


def test_one_worker_and_two_give_identical_arrays(images, tmp_path):
    for workers in (1, 2):
        assert cli_here("run", images, "-o", tmp_path / f"{workers}.zarr", "--workers", workers).returncode == 0
    assert_same_stores(tmp_path / "1.zarr", tmp_path / "2.zarr")


def test_a_bad_file_gives_exit_1_and_the_rest_are_stored(cli_on_cluster, images, tmp_path):
    (images / "bad.tif").write_text("not an image")
    (images / "scan.OIR").touch()
    done = cli_on_cluster("run", images, "-o", tmp_path / "out.zarr", "--set", "levels=refined")
    assert done.returncode == 1 and "bad.tif: its content is not" in done.stdout and "1 .oir" in done.stdout
    assert len(modeseek.open(tmp_path / "out.zarr")) == 3
    assert "bad.tif" in cli_here("info", tmp_path / "out.zarr").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in", "--set", "filter.range=1"], "filter.range_bandwidth"),
        (["in", "--set", "levels"], "KEY=VALUE"),
        (["in", "--config", "none.toml"], "none.toml"),
        (["in", "--workers", "0"], "workers"),
        (["in", "--workers", "2", "--scheduler", "tcp://127.0.0.1:1"], "own workers"),
        (["in", "--scheduler", "none.json"], "none.json does not exist"),
        (["nowhere"], "does not exist"),
        (["empty"], ".tif"),
    ],
)
def test_a_wrong_call_gives_exit_2_and_writes_nothing(images, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    done = cli_here("run", "-o", "out.zarr", *arguments)
    assert done.returncode == 2 and message in done.stderr and not (tmp_path / "out.zarr").exists()


def test_a_terminal_gets_a_progress_bar(images, tmp_path):
    ours, theirs = pty.openpty()
    environment = os.environ | {"TERM": "xterm"}
    command = [*COMMAND, "run", images, "-o", tmp_path / "s", "--workers", "1"]
    with subprocess.Popen(command, stderr=theirs, env=environment):
        os.close(theirs)
        shown = b""
        with pytest.raises(OSError):  # how a pseudo-terminal reports its end
            while True:
                shown += os.read(ours, 4096)
    assert "━".encode() in shown and b"segmenting" in shown
