"""What modeseek asks of the allocator and of the garbage collector."""

import os
import platform
import subprocess
import sys

import pytest

FAULTS = """
import resource, numpy as np
from modeseek.flow.cluster.allocator import encourage_reuse
encourage_reuse()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    arrays = [np.ones(2**20, np.uint8) for _ in range(20)]
    del arrays
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
THRESHOLDS = """
import gc, numba
from numba.extending import overload
from modeseek.flow.cluster.collector import collect_seldom_while_compiling
collect_seldom_while_compiling()
usual, during = gc.get_threshold(), []
def note(): ...
overload(note)(lambda: during.append(gc.get_threshold()) or (lambda: 0))
inner = numba.njit(lambda: 1)
numba.njit(lambda: inner() + note())()
assert during[0][0] > usual[0] and gc.get_threshold() == usual
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the rule is glibc's")
@pytest.mark.parametrize(("chosen", "is_reused"), [({}, True), ({"MALLOC_TRIM_THRESHOLD_": "100000"}, False)])
def test_a_program_reuses_freed_arrays_unless_it_has_chosen_otherwise(chosen, is_reused):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | chosen
    faults = int(subprocess.check_output([sys.executable, "-c", FAULTS], env=environment))
    assert (faults < 100) == is_reused


def test_the_collector_is_as_before_once_a_kernel_is_compiled():
    subprocess.run([sys.executable, "-c", THRESHOLDS], check=True)
