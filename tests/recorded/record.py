"""Print the default results of the bundled images, as `results.json` holds them.

    python tests/recorded/record.py > tests/recorded/results.json

Record again only when a method is meant to change, and raise that method's version with it.
"""

import hashlib
import json
import os
from pathlib import Path

# Results differ in their last bits between kinds of processor, so compile for one that every x86-64 can run.
os.environ["NUMBA_CPU_NAME"] = "generic"
os.environ["NUMBA_CPU_FEATURES"] = ""

import numpy as np
from PIL import Image

import modeseek

SAMPLES = Path(modeseek.__file__).parent / "samples"


def digest(array):
    return hashlib.sha256(np.ascontiguousarray(array).tobytes()).hexdigest()[:16]


def record(path):
    result = modeseek.segment(np.asarray(Image.open(path)))
    digests = {"filtered": digest(result.filtered), "convergence": digest(result.convergence)}
    for level in result.levels:
        digests[f"level {level}"] = digest(result.level(level))
    for name, tree in result.trees.items():
        for field in ("parent", "birth", "death"):
            digests[f"tree {name}, {field}"] = digest(getattr(tree, field))
    return {"digests": digests, "metrics": result.metrics.to_dataframe().to_dict("index")}


if __name__ == "__main__":
    print(json.dumps({path.name: record(path) for path in sorted(SAMPLES.glob("*.*g"))}, indent=1))
