"""The commands and their options."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, cast

import typer
from typer import Argument, Option

import modeseek  # its names load on first use

if TYPE_CHECKING:
    from modeseek.config import ClusterSettings, Config
    from modeseek.results.collections.collection import Collection

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
StoreArgument = Annotated[str, Argument(metavar="STORE", help="A store that `modeseek run` made.")]
InputsArgument = Annotated[
    list[str], Argument(metavar="INPUT...", help="Images, folders, globs, lists or s3:// addresses.")
]
ConfigOption = Annotated[str | None, Option(metavar="FILE", help="Settings in TOML.")]
ChangesOption = Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting.")]
MosaicOption = Annotated[bool, Option("--mosaic", help="Join georeferenced files on one grid into one image.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
WorkersOption = Annotated[int | None, Option(metavar="N", help="Worker processes to start.")]
SchedulerOption = Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler, or its file.")]
FolderOption = Annotated[str, Option("--output", "-o", metavar="DIR", help="The folder to write into.")]
OverwriteOption = Annotated[bool, Option("--overwrite", help="Replace what is there already.")]
ChannelNamesOption = Annotated[bool, Option("--channel-names", help="Name columns by channel, not by number.")]
LevelsOption = Annotated[list[str] | None, Option("--level", metavar="NAME", help="A level or cut; repeat for more.")]
GatesOption = Annotated[list[str] | None, Option("--gate", metavar="NAME=FORMULA", help="Add or change a gate.")]
MeasuresOption = Annotated[
    list[str] | None, Option("--measure", metavar="NAME=FORMULA", help="Add or change a measure.")
]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"modeseek {modeseek.__version__}")
        raise typer.Exit


@app.callback()
def main_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Segment collections of images by mean shift, on Dask, into Zarr."""


@app.command()
def demo(output: Annotated[str, Option("--output", "-o", metavar="STORE")] = "demo.zarr") -> None:
    """Segment four photographs into demo.zarr, and count the nuclei of a microscope's field into demo-nuclei.zarr."""
    from modeseek.cli.running import run_with_progress
    from modeseek.config.levels import Kind

    package = Path(__file__).parents[1]
    run_with_progress([str(package / "samples/*.*g")], output, modeseek.Config())
    nuclei = f"{output.rstrip('/').removesuffix('.zarr')}-nuclei.zarr"
    run_with_progress([str(package / "nuclei")], nuclei, modeseek.Config(model="nuclei-fluorescent"))
    field = modeseek.open(nuclei)["nuclei/field.png"]
    [level] = [level for level in field.levels if field.config.kind_of(level) is Kind.INSTANCES]
    print(
        f"The field has {field.n_regions(level)} nuclei.\n"
        f"\nLook at the results:\n  modeseek show {nuclei} nuclei/field.png -o nuclei.png\n"
        f"  modeseek show {output} samples/coffee.png -o coffee.png\n"
        f"  modeseek info {output}\n"
        f"  modeseek report {output} -o report\n"
        "Then open report/index.html."
    )


@app.command()
def example(name: Annotated[str, Argument(metavar="NAME", help="nuclei, plate, rods, scene or stack.")]) -> None:
    """Write the inputs of a tutorial into a new folder of that name."""
    from modeseek.examples import write_example

    print(write_example(name))


@app.command()
def run(
    inputs: InputsArgument,
    output: Annotated[str, Option("--output", "-o", metavar="STORE", help="The store to make, or to add to.")],
    model: Annotated[
        str | None, Option("--model", metavar="MODEL", help="A model's file, nuclei-fluorescent or nuclei-stained.")
    ] = None,
    mosaic: MosaicOption = False,
    config: ConfigOption = None,
    changes: ChangesOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    sample: Annotated[int | None, Option(metavar="N", help="Take N images at random, the same each time.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the store's results first.")] = False,
) -> None:
    """Segment images into a store. Images that it has already are skipped.

    Exits 0 if every image is done, 1 if some failed or a formula cannot be computed, 2 for a wrong call, and 3 if the
    run stopped early.
    """
    from modeseek.cli.running import run_with_progress

    settings = _settings(config, changes, workers, scheduler, model, mosaic=mosaic)
    run_with_progress(inputs, output, settings, overwrite=overwrite, sample=sample)


@app.command()
def learn(
    inputs: InputsArgument,
    truth: Annotated[str, Option(metavar="DIR", help="Label images, masks or shapes, named as the images.")],
    task: Annotated[str, Option(metavar="instances|classes", help="Separate objects, or a class for each pixel.")],
    output: Annotated[str, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    zero: Annotated[str | None, Option(metavar="background|unlabelled", help="What 0 in a truth means.")] = None,
    effort: Annotated[
        float, Option(metavar="N", help="Learn instances N times as long, with PyTorch if it is there.")
    ] = 1,
    mosaic: MosaicOption = False,
    config: ConfigOption = None,
    changes: ChangesOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Learn your own objects or classes from labelled images, for `run --model`."""
    from modeseek.cli.running import showing_progress, summarize_model
    from modeseek.core.outputs import local_path, require_free, require_writable

    settings = _settings(config, changes, workers, scheduler, mosaic=mosaic)
    path = local_path(output)
    require_free([path], overwrite)
    require_writable(path)
    with showing_progress(if_interrupted="No model was written.") as progress:
        # `learn` checks the two choices.
        model = modeseek.learn(
            inputs, truth, cast(Any, task), settings, zero=cast(Any, zero), effort=effort, progress=progress
        )
    model.save(path)
    print(summarize_model(model, output))


def _settings(
    file: str | None,
    changes: list[str] | None,
    workers: int | None,
    scheduler: str | None,
    model: str | None = None,
    *,
    mosaic: bool = False,
) -> "Config":
    """Options overrule --set, and that overrules the file."""
    from modeseek.config import Config
    from modeseek.config.text import parse_assignment

    overrides = dict(map(parse_assignment, changes or []))
    if model is not None:
        overrides["model"] = model
    if mosaic:
        overrides["input.mosaic"] = True
    if scheduler is not None:
        overrides |= {"cluster.kind": "local", "cluster.workers": workers, "cluster.scheduler": scheduler}
    elif workers is not None:
        overrides |= {"cluster.workers": workers, "cluster.scheduler": None}
    # The file's own settings may need the model, so it is read with that.
    with_model = {"model": Config(model=overrides.pop("model")).model} if "model" in overrides else {}
    settings = Config(**with_model) if file is None else Config.from_file(file, **with_model)
    return settings.updated(overrides)


def _cluster(workers: int | None, scheduler: str | None) -> "ClusterSettings":
    return modeseek.Config(cluster={"workers": workers, "scheduler": scheduler}).cluster


def _opened(store: str, gates: list[str] | None, measures: list[str] | None) -> "Collection":
    return modeseek.open(store, gates=_formulas("--gate", gates), measures=_formulas("--measure", measures))


def _formulas(option: str, assignments: list[str] | None) -> dict[str, str]:
    formulas = {}
    for text in assignments or []:
        name, _, formula = text.partition("=")
        if not (name.strip().isidentifier() and formula):
            raise modeseek.SettingsError(f"{option} {text!r}: write NAME=FORMULA, as in 'large=nuclei.area > 300'.")
        formulas[name.strip()] = formula.strip()
    return formulas


@app.command("config")
def print_config() -> None:
    """Print the default settings, commented."""
    from modeseek.config.text import default_toml

    print(default_toml(), end="")


@app.command()
def info(store: StoreArgument, as_json: JsonOption = False) -> None:
    """Show a store's settings, progress, failures and metrics."""
    from modeseek.cli.tables import print_overview
    from modeseek.results.collections.overview import overview

    facts = overview(modeseek.open(store))
    if as_json:
        print(json.dumps(facts.model_dump(mode="json"), indent=2))
    else:
        print_overview(facts)


@app.command()
def summary(
    store: StoreArgument,
    level: Annotated[str, Option(metavar="NAME", help="A level or cut.")],
    by: Annotated[
        list[str] | None, Option(metavar="COORDINATE", help="Such as well; repeat for more. By default, image.")
    ] = None,
    parent: Annotated[str | None, Option(metavar="LEVEL", help="Give each region of this level its own row.")] = None,
    channel_names: ChannelNamesOption = False,
    gates: GatesOption = None,
    measures: MeasuresOption = None,
    output: Annotated[
        str | None, Option("--output", "-o", metavar="CSV", help="Write this, and print no table.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Count and measure the regions of each well, day or other group of images."""
    from modeseek.cli.tables import gate_lines, print_summary
    from modeseek.core.outputs import local_path, replacing, require_free, require_writable
    from modeseek.export.table_formats import as_table, write_csv

    collection = _opened(store, gates, measures)
    path = local_path(output) if output else None
    if path:
        require_free([path], overwrite)
        require_writable(path)
    frame = collection.summary(level, by or "image", parent=parent, channel_names=channel_names)
    table = as_table(frame)
    if path:
        with replacing(path) as written:
            write_csv(table, written)
        print(path)
    else:
        print_summary(table, table.column_names[: frame.index.nlevels], collection.store.config)
    for line in gate_lines({name: text for name, text in collection.gates.items() if f"percent_{name}" in frame}):
        print(line, file=sys.stderr if path else sys.stdout)


@app.command()
def verify(store: StoreArgument, workers: WorkersOption = None, scheduler: SchedulerOption = None) -> None:
    """Find missing or damaged chunks, and mark their images for the next run. Exits 1 if there are any."""
    from modeseek.cli.running import showing_progress
    from modeseek.cli.tables import inert
    from modeseek.flow.upkeep.checking import MENDED

    cluster = _cluster(workers, scheduler)
    with showing_progress() as progress:
        faults = modeseek.verify(store, cluster=cluster, progress=progress)
    for name, found in faults.items():
        print(inert(f"{name}: {'; '.join(found)}"))
    if all(found == [MENDED] for found in faults.values()):
        print(f"All {progress.total:,} images are whole.")
    else:
        print("Run the same `modeseek run` again to repair these.")
    raise typer.Exit(1 if faults else 0)


@app.command()
def evaluate(
    store: StoreArgument,
    truth: Annotated[str, Option(metavar="DIR", help="Label images, masks or shapes, named as the images.")],
    task: Annotated[
        Literal["partition", "instances", "classes"] | None, Option(help="By default, the task of the store's model.")
    ] = None,
    zero: Annotated[Literal["background", "unlabelled"] | None, Option(help="What 0 is in the truth.")] = None,
    levels: LevelsOption = None,
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Score every level and both trees against true segmentations."""
    from modeseek.cli.running import showing_progress
    from modeseek.cli.tables import print_evaluation

    cluster = _cluster(workers, scheduler)
    with showing_progress() as progress:
        evaluation = modeseek.evaluate(
            store, truth, task=task, zero=zero, levels=levels, cluster=cluster, progress=progress
        )
    scores = evaluation.to_dict()
    if as_json:
        print(json.dumps(scores, indent=2))
    else:
        print_evaluation(scores)


@app.command()
def show(
    store: StoreArgument,
    image: Annotated[str, Argument(metavar="IMAGE", help="An image's id, or an ending that only one id has.")],
    output: Annotated[str, Option("--output", "-o", metavar="PNG", help="The picture to write.")],
    levels: LevelsOption = None,
    window: Annotated[
        tuple[int, int, int, int] | None, Option(metavar="TOP LEFT BOTTOM RIGHT", help="Only this part.")
    ] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Draw one image's source, M(s), boundaries, lifetime map and trees."""
    from modeseek.view.figures import save

    collection = modeseek.open(store)
    part = None
    if window:
        top, left, bottom, right = window
        part = (slice(top, bottom), slice(left, right))
    figure = collection[_whole_id(image, collection)].plot(levels, part)
    print(save(figure, output, overwrite))


def _whole_id(image: str, collection: "Collection") -> str:
    """An ending that only one id has stands for that id."""
    if image in collection:
        return image
    with_that_ending = [name for name in collection if name.endswith(f"/{image}")]
    return with_that_ending[0] if len(with_that_ending) == 1 else image


@app.command()
def view(
    store: StoreArgument,
    image: Annotated[str | None, Argument(metavar="[IMAGE]", help="The image to show first, as for `show`.")] = None,
) -> None:
    """Look at a store in napari, cut its trees, and teach a model by painting."""
    from modeseek.view.plugin import launch

    collection = modeseek.open(store)
    launch.view(collection, _whole_id(image, collection) if image else None)


@app.command()
def track(
    store: StoreArgument,
    output: FolderOption,
    level: Annotated[str | None, Option(metavar="NAME", help="By default, the first level of objects.")] = None,
    format: Annotated[str, Option(metavar="csv|ctc", help="Tables, or the Cell Tracking Challenge's files.")] = "csv",
    images: Annotated[str | None, Option(metavar="PATTERN", help="Only the images whose ids fit.")] = None,
    max_gap: Annotated[int | None, Option(min=0, metavar="N", help="Frames that may miss an object; 3.")] = None,
    divisions: Annotated[bool | None, Option(help="By default, all objects but spots may divide.")] = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Follow the objects of each movie through time, and write their tracks and lineage."""
    from modeseek.cli.tracking import track_movies

    track_movies(modeseek.open(store), images, level, output, format, max_gap, divisions, overwrite)


@app.command()
def report(
    store: StoreArgument,
    output: FolderOption,
    overlays: Annotated[int | None, Option(min=0, metavar="N", help="Draw N images, not as many as fit.")] = None,
    gates: GatesOption = None,
    measures: MeasuresOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write an HTML report that opens from disk."""
    print(_opened(store, gates, measures).report(output, n_overlays=overlays, overwrite=overwrite))


@app.command()
def compare(
    stores: Annotated[list[str], Argument(metavar="STORE...", help="Two or more stores of the same images.")],
    output: Annotated[
        str | None, Option("--output", "-o", metavar="PNG", help="Also draw up to 6 of the images.")
    ] = None,
    level: Annotated[str | None, Option(metavar="NAME", help="The level to draw.")] = None,
    as_json: JsonOption = False,
    overwrite: OverwriteOption = False,
) -> None:
    """Set stores side by side: the settings that differ, and what they did."""
    from modeseek.cli.tables import print_comparison
    from modeseek.results.collections import overview

    collections = {store: modeseek.open(store) for store in stores}
    facts = overview.compare(collections, [level] if level else [])
    if output:
        from modeseek.view.figures import comparison_figure, save

        rows = [{name: each[image] for name, each in collections.items()} for image in facts.images[:6]]
        save(comparison_figure(rows, level or overview.telling_level(facts)), output, overwrite)
    if as_json:
        print(json.dumps(facts.model_dump(mode="json"), indent=2))
    else:
        print_comparison(facts, list(collections))


@app.command()
def export(
    store: StoreArgument,
    output: FolderOption,
    format: Annotated[str, Option(metavar="tiff|ome-zarr|geojson|gpkg|csv|parquet", help="What to write.")],
    levels: LevelsOption = None,
    images: Annotated[str | None, Option(metavar="PATTERN", help="Only the images whose ids fit.")] = None,
    pixels: Annotated[bool, Option("--pixels", help="Polygons in pixels, also for a georeferenced source.")] = False,
    simplify: Annotated[float, Option(metavar="PIXELS", help="Smooth polygons; neighbours still fit.")] = 0.0,
    min_area: Annotated[
        str | None, Option(metavar="AREA", help="Smaller pieces of classes join a neighbour. Pixels, or '0.5 ha'.")
    ] = None,
    dissolve: Annotated[bool, Option("--dissolve", help="One multipolygon a class, not one polygon a piece.")] = False,
    confidence: Annotated[bool, Option("--confidence", help="With tiff, also write the classes' confidence.")] = False,
    stack: Annotated[bool, Option("--stack", help="One file for each z-stack or time series.")] = False,
    link: Annotated[bool, Option("--link", help="Follow objects along z and t, so each keeps one number.")] = False,
    channel_names: ChannelNamesOption = False,
    parent: Annotated[str | None, Option(metavar="LEVEL", help="Say which region of this level each lies in.")] = None,
    gates: GatesOption = None,
    measures: MeasuresOption = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    overwrite: OverwriteOption = False,
) -> None:
    """Write labels, polygons or tables for other programs. All stored levels by default."""
    from modeseek.cli.running import showing_progress
    from modeseek.core.errors import SettingsError
    from modeseek.core.text import counted
    from modeseek.export.options import ExportOptions
    from modeseek.export.steps import Export

    cluster = _cluster(workers, scheduler)
    collection = _opened(store, gates, measures).select(images)
    if images and not collection:
        raise SettingsError(f"No image's id fits {images!r}. A pattern is for the whole id, as in '*/A01.tif'.")
    request = ExportOptions(
        format,
        levels or [],
        pixels=pixels,
        simplify=simplify,
        stack=stack,
        link=link,
        channel_names=channel_names,
        parent=parent,
        min_area=min_area,
        dissolve=dissolve,
        confidence=confidence,
    )
    with showing_progress(if_interrupted="The files that were written are whole.") as progress:
        planned = Export(collection, output, request)
        planned.run(overwrite=overwrite, client=None, cluster=cluster, progress=progress)
    n_files = sum(1 for _ in planned.paths())
    print(f"Wrote {counted(n_files, 'file')} to {output}.")
