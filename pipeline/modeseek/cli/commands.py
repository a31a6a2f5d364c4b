"""The commands and their options."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from modeseek.version import __version__

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
StoreArgument = Annotated[str, Argument(metavar="STORE", help="A store that `modeseek run` made.")]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]


WorkersOption = Annotated[int | None, Option(metavar="N", help="Worker processes to start.")]
SchedulerOption = Annotated[str | None, Option(metavar="ADDRESS", help="A running Dask scheduler, or its file.")]


def _print_version(asked: bool) -> None:
    if asked:
        print(f"modeseek {__version__}")
        raise typer.Exit


@app.callback()
def modeseek(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Segment collections of images by mean shift, on Dask, into Zarr."""


@app.command()
def demo(output: Annotated[str, Option("--output", "-o", metavar="STORE")] = "demo.zarr") -> None:
    """Segment the bundled sample images into demo.zarr."""
    from modeseek.cli.running import run_with_progress
    from modeseek.config import Config

    samples = Path(__file__).parents[1] / "samples"
    run_with_progress([str(samples / "*.*g")], output, Config())
    print(
        f"\nLook at the results:\n  modeseek info {output}\n"
        f"  python -c \"import modeseek; print(modeseek.open('{output}').metrics)\""
    )


@app.command()
def run(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images, folders, globs, lists or s3:// addresses.")
    ],
    output: Annotated[str, Option("--output", "-o", metavar="STORE", help="The store to make, or to add to.")],
    config: Annotated[str | None, Option(metavar="FILE", help="Settings in TOML.")] = None,
    changes: Annotated[list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change one setting.")] = None,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    sample: Annotated[int | None, Option(metavar="N", help="Take N images at random, the same each time.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Delete the store's results first.")] = False,
) -> None:
    """Segment images into a store. Images that it has already are skipped.

    Exits 0 if every image is done, 1 if some failed, 2 for a wrong call, and 3 if the run stopped early.
    """
    from modeseek.cli.running import run_with_progress
    from modeseek.config import as_config
    from modeseek.config_text import parse_assignment

    overrides = dict(map(parse_assignment, changes or []))
    if scheduler is not None:
        overrides |= {"cluster.kind": "local", "cluster.workers": workers, "cluster.scheduler": scheduler}
    elif workers is not None:
        overrides |= {"cluster.workers": workers, "cluster.scheduler": None}
    run_with_progress(inputs, output, as_config(config).updated(overrides), overwrite=overwrite, sample=sample)


@app.command("config")
def print_config() -> None:
    """Print the default settings, commented."""
    from modeseek.config_text import default_toml

    print(default_toml(), end="")


@app.command()
def info(store: StoreArgument, as_json: JsonOption = False) -> None:
    """Show a store's settings, progress, failures and metrics."""
    from modeseek.analysis.collection import open as open_store
    from modeseek.analysis.overview import overview
    from modeseek.cli.tables import print_overview

    facts = overview(open_store(store))
    print(json.dumps(facts, indent=2)) if as_json else print_overview(facts)


@app.command()
def verify(store: StoreArgument, workers: WorkersOption = None, scheduler: SchedulerOption = None) -> None:
    """Find missing or damaged chunks, and mark their images for the next run. Exits 1 if there are any."""
    from modeseek import api
    from modeseek.cli.running import showing_progress
    from modeseek.cli.tables import inert
    from modeseek.config import Config

    cluster = Config(cluster={"workers": workers, "scheduler": scheduler}).cluster
    with showing_progress() as progress:
        faults = api.verify(store, cluster=cluster, progress=progress)
    for name, found in faults.items():
        print(inert(f"{name}: {'; '.join(found)}"))
    print(
        "Run the same `modeseek run` again to repair these." if faults else f"All {progress.total:,} images are whole."
    )
    raise typer.Exit(1 if faults else 0)


@app.command()
def evaluate(
    store: StoreArgument,
    truth: Annotated[str, Option(metavar="DIR", help="Label images or BSDS .mat files, named as the images.")],
    as_json: JsonOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Score every level and both trees against true segmentations."""
    from modeseek import api
    from modeseek.cli.running import showing_progress
    from modeseek.cli.tables import print_evaluation
    from modeseek.config import Config

    cluster = Config(cluster={"workers": workers, "scheduler": scheduler}).cluster
    with showing_progress() as progress:
        scores = api.evaluate(store, truth, cluster=cluster, progress=progress).to_dict()
    print(json.dumps(scores, indent=2)) if as_json else print_evaluation(scores)
