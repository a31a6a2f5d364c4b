import os
import shutil
import subprocess
import sys
import time

import pytest

from helpers import ROOT

CLIMB = """
import sys
import numpy as np
from modeseek.engine.scale_tree.density import Density

for n_axes in map(int, sys.argv[1:]):
    points = np.random.default_rng(0).random((n_axes, 200))
    print(Density(points, np.ones(200)).climb(points.T, np.zeros(200), 0.3)[0].sum())
"""


def test_kernels_that_different_processes_specialised_load_side_by_side(tmp_path):
    def climb(*axes):
        environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
        return subprocess.check_output([sys.executable, "-c", CLIMB, *axes], env=environment, text=True).split()

    # Each of the first two processes compiles one kernel, so numba numbers them alike.
    (five,) = climb("5")
    _, nine = climb("5", "9")
    assert five != nine
    assert climb("5", "9", "5") == [five, nine, five]


CALLEE = """
from modeseek.engine.compiler.jit import helper

@helper
def step(number):
    return number + {}
"""
CALLER = """
from modeseek.engine.inner.callee import step
from modeseek.engine.compiler.jit import kernel

@kernel
def twice(number):
    return step(step(number))
"""
CALL = """
from modeseek.engine.compiler.jit import is_compiled
from modeseek.engine.outer.caller import twice

was_compiled = is_compiled()
print(twice(0), "loaded" if twice.stats.cache_hits else "compiled", was_compiled)
"""


@pytest.fixture
def call(tmp_path):
    """Call, in a new process, a kernel that a copy of the package has in one folder, with its callee in another."""
    shutil.copytree(ROOT / "pipeline/modeseek", tmp_path / "modeseek", ignore=shutil.ignore_patterns("samples"))
    for name, text in {"inner/callee.py": CALLEE.format(1), "outer/caller.py": CALLER}.items():
        path = tmp_path / "modeseek/engine" / name
        path.parent.mkdir()
        path.write_text(text)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache"), "PYTHONPATH": str(tmp_path)}
    return lambda: subprocess.check_output([sys.executable, "-B", "-c", CALL], env=environment, text=True).strip()


def test_editing_a_callee_in_another_folder_compiles_again(call, tmp_path):
    assert call() == "2 compiled False"
    assert call() == "2 loaded True"
    (tmp_path / "modeseek/engine/inner/callee.py").write_text(CALLEE.format(5))
    assert call() == "10 compiled False"


def flipped(data, place):
    return data[:place] + bytes([data[place] ^ 1]) + data[place + 1 :]


def test_a_damaged_file_compiles_again_and_is_replaced(call, tmp_path):
    call()
    (entry,) = tmp_path.glob("cache/modeseek/*/*")
    whole = entry.read_bytes()
    flips = [flipped(whole, place) for place in (0, len(whole) // 8, len(whole) // 2, len(whole) - 1)]
    for damaged in (b"", whole[: len(whole) // 2], *flips):
        entry.write_bytes(damaged)
        assert call() == "2 compiled True"
    assert call() == "2 loaded True"


def test_only_our_own_unused_folders_are_pruned(call, tmp_path):
    def age(folder, days):
        then = time.time() - days * 24 * 3600
        os.utime(folder, (then, then))

    def filled(folder, days, entry="0" * 32):
        folder.mkdir()
        (folder / entry).touch()
        age(folder, days)
        return folder / entry

    call()
    cache = tmp_path / "cache/modeseek"
    (in_use,) = cache.iterdir()
    age(in_use, 40)
    unused = filled(cache / f"engine-{'a' * 32}", 40)
    kept = [
        filled(cache / f"engine-{'b' * 32}", 20),
        filled(cache / f"engine-{'c' * 32}", 40, "notes.txt"),
        filled(cache / "mine", 40),
        filled(tmp_path / "elsewhere", 40),
    ]
    (cache / f"engine-{'d' * 32}").symlink_to(tmp_path / "elsewhere")
    assert call() == "2 loaded True"
    assert not unused.parent.exists()
    assert all(entry.exists() for entry in kept)
    assert in_use.stat().st_mtime > kept[0].parent.stat().st_mtime  # its use is on record for other versions
