"""A run as the terminal shows it: progress on stderr, then a summary."""

import logging
import shlex
import signal
import threading
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import timedelta
from itertools import islice

import rich.progress
import typer
from rich.console import Console

from modeseek import api
from modeseek.cli.tables import inert, print_findings
from modeseek.config import Config, Model
from modeseek.core.text import counted
from modeseek.flow.progress import Progress, Summary
from modeseek.flow.steps import drive
from modeseek.sources.discovery import describe_counts

_LOG_LINE_SECONDS = 30
_RESUMABLE = "Finished images are kept; run the same command to go on."


def run_with_progress(
    inputs: Sequence[str], store: str, config: Config, *, overwrite: bool = False, sample: int | None = None
) -> None:
    with showing_progress() as progress:
        summary = drive(
            inputs,
            store,
            config,
            progress,
            client=None,
            overwrite=overwrite,
            sample=sample,
            label_files=api.label_files_for(config),
        )
    print(summarize(summary, store), flush=True)
    found = None
    if config.objects or config.measures or config.gates:
        from modeseek.results.collections.overview import findings  # here, since no other run needs pandas

        if found := findings(api.open(summary.store)):
            print_findings(found)
    if summary.failed or (found and found.fault):
        raise typer.Exit(1)


def summarize(summary: Summary, store: str) -> str:
    lines = [
        f"{summary.done:,} done, {summary.skipped:,} skipped (in the store already), {len(summary.failed):,} failed, "
        f"in {summary.seconds:.1f} s. The results are in {store}."
    ]
    if summary.passed_over:
        lines.append(f"Passed over, as not images: {describe_counts(summary.passed_over)}.")
    if summary.suggested_pattern:
        setting = shlex.quote(f"input.pattern={summary.suggested_pattern}")
        lines.append(f"The files seem to be one for each channel. To join them, use a new store and --set {setting}")
    causes = Counter(summary.failed.values())  # the planes of one file often share theirs
    lines += [f"Failed: {error}" + (f" ({n:,} images)" if n > 1 else "") for error, n in islice(causes.items(), 10)]
    if len(summary.failed) > 10:
        lines.append(f"`modeseek info {store} --json` lists all the failures.")
    return "\n".join(map(inert, lines))


def summarize_model(model: Model, path: str) -> str:
    lines = [f"Wrote {path}, a model of {model.task} for images of {counted(model.n_channels, 'channel')}."]
    if model.object_diameters:
        small, median, large = model.object_diameters
        lines.append(f"Its objects are about {median:.0f} pixels across, most of them {small:.0f} to {large:.0f}.")
    if model.class_names:
        lines.append(f"Classes: {', '.join(f'{number} {name}' for number, name in model.class_names.items())}.")
    if model.context:
        lines.append(f"Context: {model.context}.")
    if score := model.score:
        accuracy = "" if score.accuracy is None else f", and accuracy {score.accuracy:.3f}"
        lines.append(
            f"Held-out {score.name}: {score.value:.3f}{accuracy}, by a trial model on {score.held_out} that it had "
            "not seen. The model itself was then fitted to all examples."
        )
    else:
        lines.append("There are too few labels to hold some out, so the model has no score. Label more.")
    return "\n".join(map(inert, lines))


class _Notices(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self._console = console

    def emit(self, record: logging.LogRecord) -> None:
        self._console.print(record.getMessage(), markup=False, highlight=False, soft_wrap=True)


@contextmanager
def showing_progress(if_interrupted: str = _RESUMABLE) -> Iterator[Progress]:
    """Draw a bar on a terminal, or else write a line now and then. Ctrl-C and SIGTERM exit with 130."""
    console = Console(stderr=True)
    progress = Progress()
    ended = threading.Event()
    logging.getLogger("modeseek").addHandler(_Notices(console))
    logging.getLogger("modeseek").setLevel(logging.INFO)
    for name in list(logging.root.manager.loggerDict):  # our own errors say what matters
        if name.startswith(("distributed", "tornado", "asyncio", "bokeh")):
            logging.getLogger(name).handlers = [logging.NullHandler()]
    painter = threading.Thread(
        target=_draw_bar if console.is_terminal else _write_lines, args=(console, progress, ended)
    )
    painter.start()
    try:
        with _signals_as_interrupts():
            yield progress
    except KeyboardInterrupt:
        console.print(f"Interrupted. {if_interrupted}", soft_wrap=True)
        raise typer.Exit(130) from None
    finally:
        ended.set()
        painter.join()


@contextmanager
def _signals_as_interrupts() -> Iterator[None]:
    """Make each request to stop a KeyboardInterrupt, so that workers and jobs are stopped on the way out."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    # A closed terminal, and Ctrl-Break on Windows. Under nohup the first is ignored, and must stay so.
    for name in ("SIGHUP", "SIGBREAK"):
        number = getattr(signal, name, None)
        if number is not None and signal.getsignal(number) == signal.SIG_DFL:
            numbers.append(number)
    with ExitStack() as restore:
        if threading.current_thread() is threading.main_thread():  # no other may set a handler
            for number in numbers:
                previous = signal.signal(number, signal.default_int_handler)
                restore.callback(signal.signal, number, previous)
        yield


def _stage(progress: Progress) -> str:
    has_tiles = progress.tile_steps and progress.stage == "segmenting"
    return f"segmenting ({progress.tile_steps:,} tile tasks done)" if has_tiles else progress.stage


def _draw_bar(console: Console, progress: Progress, ended: threading.Event) -> None:
    columns: list[str | rich.progress.ProgressColumn] = [
        "{task.description}",
        rich.progress.BarColumn(),
        rich.progress.MofNCompleteColumn(),
        rich.progress.TimeElapsedColumn(),
        rich.progress.TimeRemainingColumn(),
        "[red]{task.fields[failed]}",
    ]
    with rich.progress.Progress(*columns, console=console, transient=True, auto_refresh=False) as bar:
        stage = None
        task = None
        while not ended.wait(0.2):
            if task is None or stage != progress.stage:
                if task is not None:
                    bar.remove_task(task)
                stage = progress.stage
                task = bar.add_task(stage, total=progress.total or None, failed="")
            failed = f"{progress.failed:,} failed" if progress.failed else ""
            bar.update(task, description=_stage(progress), completed=progress.completed, failed=failed, refresh=True)


def _write_lines(console: Console, progress: Progress, ended: threading.Event) -> None:
    stage = None
    began = written = time.monotonic()
    while not ended.wait(0.05):
        now = time.monotonic()
        is_new = stage != progress.stage
        if not progress.total or not (is_new or now - written > _LOG_LINE_SECONDS):
            continue
        line = f"{_stage(progress)}: {progress.completed:,}/{progress.total:,}"
        if is_new:
            stage = progress.stage
            began = now
        elif progress.completed:
            seconds_left = (now - began) * (progress.total / progress.completed - 1)
            line += f", about {timedelta(seconds=round(seconds_left))} left"
        written = now
        console.print(line, highlight=False)
