"""The default results of the bundled images are those on record, so no change alters them unnoticed."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

import modeseek
from helpers import photo

HERE = Path(__file__).parent
RECORDED = json.loads((HERE / "results.json").read_text())


@pytest.fixture(scope="module")
def today():
    if platform.machine() not in ("x86_64", "AMD64"):
        pytest.skip("the record is of x86-64")
    return json.loads(subprocess.check_output([sys.executable, HERE / "record.py"]))


@pytest.mark.parametrize("name", RECORDED)
def test_labels_and_trees_are_identical(today, name):
    assert today[name]["digests"] == RECORDED[name]["digests"]


@pytest.mark.parametrize("name", RECORDED)
def test_metrics_are_equal(today, name):
    for level, metrics in RECORDED[name]["metrics"].items():
        # numpy's sums may round differently on another processor.
        assert today[name]["metrics"][level] == pytest.approx(metrics, rel=1e-12)


@pytest.mark.parametrize("name", RECORDED)
def test_this_processor_gives_nearly_the_same(name):
    metrics = modeseek.segment(photo(name, reduce=1)).metrics
    for level in ("pre", "refined", "modes", "patches"):
        recorded = RECORDED[name]["metrics"][level]
        assert int(metrics.n_regions.sel(level=level)) == pytest.approx(recorded["n_regions"], rel=0.02, abs=1)
        assert float(metrics.U.sel(level=level)) == pytest.approx(recorded["U"], abs=0.002)
