"""What modeseek asks of the allocator."""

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


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="the rule is glibc's")
@pytest.mark.parametrize(("chosen", "is_reused"), [({}, True), ({"MALLOC_TRIM_THRESHOLD_": "100000"}, False)])
def test_a_program_reuses_freed_arrays_unless_it_has_chosen_otherwise(chosen, is_reused):
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MALLOC_")} | chosen
    faults = int(subprocess.check_output([sys.executable, "-c", FAULTS], env=environment))
    assert (faults < 100) == is_reused
