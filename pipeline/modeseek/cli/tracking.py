"""What `modeseek track` does."""

from modeseek.cli.running import showing_progress
from modeseek.cli.tables import inert
from modeseek.config.levels import Kind
from modeseek.config.settings import levels_of_kind
from modeseek.core.errors import SettingsError, some
from modeseek.core.locations import as_file_name
from modeseek.core.outputs import local_path
from modeseek.core.text import counted
from modeseek.export.tracks import require_room
from modeseek.results.collections.collection import Collection, warn_if_incomplete
from modeseek.results.images.levels import checked_level
from modeseek.results.stacks.tracking import MAX_GAP


def track_movies(
    whole: Collection,
    images: str | None,
    level: str | None,
    output: str,
    format: str,
    max_gap: int | None,
    divisions: bool | None,
    overwrite: bool,
) -> None:
    """Give each stack a folder of its own. Nothing is tracked if a file is in the way."""
    collection = whole.select(images)
    location = collection.store.location
    level = checked_level(level or _first_level(collection), collection.config)
    if not collection.stacks:
        among = f" among the images that fit {images!r}" if images else ""
        raise SettingsError(
            f"{location} has no movie{among}. The frames of a movie are the planes of one file, or differ only in the "
            "coordinate t: give that by input.pattern or a list, and run again."
        )
    folders = {name: local_path(output) / f"{as_file_name(name)}.{level}" for name in collection.stacks}
    for folder in folders.values():
        require_room(folder, format, overwrite)

    with showing_progress(if_interrupted="The files that were written are whole.") as progress:
        warn_if_incomplete(collection)
        progress.begin("tracking", len(folders))
        for name, folder in folders.items():
            stack = collection.stacks[name]
            tracks = stack.track(level, max_gap=MAX_GAP if max_gap is None else max_gap, divisions=divisions)
            tracks.export(folder, format, overwrite=overwrite)
            lineage = tracks.lineage
            found = f"{counted(len(lineage), 'track')} and {counted(lineage['divides'].sum(), 'division')}"
            print(inert(f"{name}: {found}, in {folder}"))
            progress.completed += 1


def _first_level(collection: Collection) -> str:
    config = collection.config
    if levels := levels_of_kind(config, Kind.INSTANCES):
        return levels[0]
    raise SettingsError(
        f"{collection.store.location} has no level of objects on a background. Run it with a model, such as "
        f"--model nuclei-fluorescent, or choose among {some(config.stored_levels)} with --level."
    )
