"""Opening the planes of one stack, such that what is read of them fits together."""

from functools import cached_property
from typing import Any

from modeseek.core.description import Description
from modeseek.core.errors import SettingsError, StoreError
from modeseek.results.batches import Reader
from modeseek.results.result import Result
from modeseek.results.stack_layout import StackLayout
from modeseek.store.root import Store


class PlaneOpener:
    """Refuses a plane whose pixels do not lie on those of the first, or that has changed since it was last opened."""

    def __init__(self, store: Store, layout: StackLayout) -> None:
        self._reader = Reader(store, takes_turns=False)
        self._layout = layout
        self._versions: dict[str, int] = {}

    def __getstate__(self) -> dict[str, Any]:
        """A task that carries this opens the first plane for itself."""
        return {name: value for name, value in self.__dict__.items() if name != "first"}

    @cached_property
    def first(self) -> Result:
        return self._same_version(self._layout.first)

    def __call__(self, image_id: str) -> Result:
        if image_id == self._layout.first:
            return self.first
        result = self._same_version(image_id)
        if _grid(result.description) != _grid(self.first.description):
            raise SettingsError(
                f"{image_id} and {self._layout.first} lie at different places of the map, so they cannot be stacked "
                "or linked. Give each place a coordinate of its own, or warp the sources to one grid."
            )
        return result

    def _same_version(self, image_id: str) -> Result:
        """Links are tables by label. On the labels of another version they would give wrong objects."""
        store = self._reader.store
        marker, contents = self._reader.open(image_id)
        version = sum(marker.checksums.values())
        if self._versions.setdefault(image_id, version) != version:
            raise StoreError(
                f"{store.location}: {image_id} was written anew after its stack was read. Open the store again."
            )
        return Result(image_id, store.config, marker, contents)


def _grid(description: Description) -> Any:
    georeference = description.georeference
    return georeference and (georeference.epsg, georeference.transform, georeference.centres)
