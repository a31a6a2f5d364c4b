"""Open a store for analysis, with a way back to the source images where they still are."""

from modeseek.core.locations import Place, locate
from modeseek.results.collection import Collection
from modeseek.sources.originals import open_original
from modeseek.store.opening import open_store


def open(store: Place) -> Collection:
    """Open a store. Nothing but its header is read until it is asked for."""
    return Collection(open_store(locate(store)), open_original)
