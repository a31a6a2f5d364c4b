"""The site builds with no broken link, its examples work, and it stays short."""

import re
import subprocess
import sys
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import rasterio
import tifffile
import typer

import modeseek
from following import DOCS, blocks_of, commands_in, follow
from helpers import ROOT, cli_here
from modeseek.cli.commands import app
from modeseek.config.text import parse_assignment
from modeseek.examples import EXAMPLES, write_example
from teaching import discs

PAGES = [ROOT / "README.md", *sorted(DOCS.rglob("*.md"))]
TUTORIALS = sorted(DOCS.glob("tutorials/*.md"))
COMMANDS = typer.main.get_command(app).commands
MOST_WORDS = 18_000


def examples_in(language, pages=PAGES):
    return [(page, text) for page in pages for its_language, text in blocks_of(page) if its_language == language]


def test_the_written_pages_stay_short():
    """Code, link targets and the bars of tables count too. The generated references are not in these files."""
    assert sum(len(page.read_text().split()) for page in PAGES) < MOST_WORDS


def test_the_site_builds_with_its_references_and_every_pointer_resolves(tmp_path):
    built = subprocess.run(
        [sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, capture_output=True, text=True
    )
    assert built.returncode == 0, built.stderr

    def html_of(name):
        return (tmp_path / f"docs/{name}.html").read_text()

    python = html_of("python")
    for name in modeseek.__all__:
        members = dir(getattr(modeseek, name)) if name in ("Result", "Tree", "Model") else []
        for path in [name, *(f"{name}.{member}" for member in members)]:
            assert f'id="modeseek.{path}"' in python or path.rpartition(".")[2].startswith("_"), path
    for name, command in COMMANDS.items():
        section = html_of("cli").partition(f'id="modeseek-{name}"')[2].partition("<h2")[0]
        options = [option for parameter in command.params for option in parameter.opts if option.startswith("-")]
        assert section and all(option in section for option in options), name
    for name, value in modeseek.Config().model_dump().items():
        for setting in [f"{name}.{key}" for key in value] if isinstance(value, dict) else [name]:
            assert f"<code>{setting}</code>" in html_of("settings")

    for pattern in ("pipeline/**/*.py", "tests/**/*.py", "benchmarks/*.py", "ci/*.*", "configs/*", "notebooks/*.ipynb"):
        for path in ROOT.glob(pattern):
            for page, anchor in re.findall(r"\bdocs/([\w/]+)\.md(?:#([\w-]+))?", path.read_text()):
                assert (DOCS / f"{page}.md").exists(), f"{path} names the page {page}"
                assert not anchor or f'id="{anchor}"' in html_of(page), f"{path} names {page}#{anchor}"


def test_every_command_that_is_shown_has_known_options_and_settings():
    commands = [words for _, text in examples_in("sh") for words in commands_in(text) if words[0] == "modeseek"]
    assert commands
    for _, name, *arguments in commands:
        given = COMMANDS[name].make_context(name, arguments).params
        changes = dict(map(parse_assignment, given.get("changes") or []))
        if changes and not given["config"]:
            modeseek.Config(model="nuclei-fluorescent").updated(changes)


def test_every_file_of_settings_that_is_shown_is_valid():
    files = examples_in("toml")
    assert files
    for _, text in files:
        modeseek.Config(**tomllib.loads(text))


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_the_python_examples_run(empty_folder, client):
    """Give an example's inputs here, under the names that its page uses."""
    write_example("scene")
    write_example("stack")
    image, _ = discs(0)
    tifffile.imwrite(
        "movie.tif", np.stack([np.roll(image, t, 1) for t in range(3)]), imagej=True, metadata={"axes": "TYX"}
    )
    modeseek.run("movie.tif", "movie.zarr", {"model": "nuclei-fluorescent"}, client)
    # tests/engine/test_stages.py and tests/store/test_packed.py run those of these two.
    tested_elsewhere = [DOCS / "architecture.md", DOCS / "store.md", *TUTORIALS]
    for page, text in examples_in("python", [page for page in PAGES if page not in tested_elsewhere]):
        exec(compile(text, page, "exec"), {})
    assert Path("labels.tif").exists()


@pytest.fixture
def followed(empty_folder, cli_on_cluster):
    """Follow a tutorial on the shared workers, and give what each command printed, by its name and first argument."""

    def followed(name):
        printed = {}

        def give_command(arguments):
            takes_workers = any(parameter.name == "scheduler" for parameter in COMMANDS[arguments[0]].params)
            done = (cli_on_cluster if takes_workers else cli_here)(*arguments)
            assert done.returncode == 0, done.stdout + done.stderr
            printed[" ".join(arguments[:2])] = done.stdout

        follow(DOCS / f"tutorials/{name}.md", give_command)
        return printed

    return followed


def first_score(printed, heading):
    return float(re.search(rf"^{heading} +([\d.]+)", printed, re.MULTILINE)[1])


def test_every_tutorial_has_a_test():
    assert [page.stem for page in TUTORIALS if f"test_the_tutorial_{page.stem}" not in globals()] == []


def test_the_tutorial_nuclei(followed):
    followed("nuclei")
    count = pd.read_csv("counts/metrics.csv").n_regions.item()
    assert count == len(pd.read_csv("counts/regions.csv")) == pytest.approx(125, rel=0.1)
    assert Path("outlines.png").exists()


def test_the_tutorial_assay(followed):
    assert "percent_positive" in followed("assay")["summary plate.zarr"]
    by_dose = modeseek.open("plate.zarr").summary("nuclei", by="dose")
    assert by_dose.percent_positive.tolist() == pytest.approx([10, 50, 90], abs=15)
    assert Path("report/index.html").exists()


def test_the_tutorial_teach(followed):
    printed = followed("teach")
    assert first_score(printed["evaluate before.zarr"], "instances") < 0.9
    assert first_score(printed["evaluate after.zarr"], "instances") > 0.95


def test_the_tutorial_scene(followed):
    printed = followed("scene")
    assert first_score(printed["evaluate cover.zarr"], "Accuracy") > 0.9
    assert "Scored 1 image." in printed["evaluate cover.zarr"] and "of 4 channels." in printed["learn scene/tiles"]
    with rasterio.open("maps/mosaic.classes.tif") as file:
        assert file.shape == (200, 400) and set(np.unique(file.read())) == {1, 2, 3, 4}


def test_the_tutorial_volume(followed):
    assert first_score(followed("volume")["evaluate stack.zarr"], "instances") > 0.95
    nuclei = pd.read_csv("measured/regions.csv").query("touches_edge == 0")
    assert nuclei.volume_physical.median() == pytest.approx(np.pi / 6 * 10**3, rel=0.2)
    assert Path("sections.png").exists()


def test_an_example_needs_a_known_name_and_leaves_a_folder_alone(empty_folder):
    wrong = cli_here("example", "plates")
    assert wrong.returncode == 2 and "'plate'" in wrong.stderr
    Path("plate").mkdir()
    taken = cli_here("example", "plate")
    assert taken.returncode == 2 and "there already" in taken.stderr
    assert list(Path().rglob("*")) == [Path("plate")]
    assert all(name in COMMANDS["example"].params[0].help for name in EXAMPLES)
