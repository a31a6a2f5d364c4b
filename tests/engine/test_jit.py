import os
import subprocess
import sys

CLIMB = """
import sys
import numpy as np
from modeseek.engine.density import Density

for n_axes in map(int, sys.argv[1:]):
    points = np.random.default_rng(0).random((n_axes, 200))
    print(Density(points, np.ones(200), 0.1).climb(points.T, 0.3, reach=3)[0].sum())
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
