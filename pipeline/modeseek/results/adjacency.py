"""Which regions of a label image touch."""

import numpy as np
import pandas as pd

from modeseek.core.boxes import Box
from modeseek.engine.structures.graph import find_contacts
from modeseek.results.windows import BLOCK, WindowReader


def adjacency(read: WindowReader, shape: tuple[int, int]) -> pd.DataFrame:
    """List the pairs of labels a < b that touch, with their border's length. Memory holds one block of labels."""
    parts = []
    for box in Box.of(shape).squares(BLOCK):
        ringed = box.grown(1, shape)
        contacts = find_contacts(read(ringed.window), box.within(ringed))
        parts.append(np.column_stack([contacts.ends + 1, np.bincount(contacts.border)]).astype(np.int64))
    return pd.DataFrame(np.vstack(parts), columns=["a", "b", "length"]).groupby(["a", "b"], as_index=False).sum()
