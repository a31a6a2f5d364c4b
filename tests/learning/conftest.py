import pytest

from modeseek.learning import classes
from teaching import discs, fields, learned, write, write_drawing, write_examples


@pytest.fixture(scope="session")
def disc_examples(tmp_path_factory):
    return write_examples(tmp_path_factory.mktemp("discs"), map(discs, range(3)))


@pytest.fixture(scope="session")
def disc_model(disc_examples):
    return learned(disc_examples, "instances")


@pytest.fixture(scope="session")
def field_model(tmp_path_factory):
    folder = write_examples(tmp_path_factory.mktemp("fields"), map(fields, range(3)))
    return learned(folder, "classes", "background", filter={"spatial_bandwidth": 3})


@pytest.fixture(scope="session")
def named_model(tmp_path_factory):
    """From one image, whose truth is drawn and names its classes."""
    folder = tmp_path_factory.mktemp("named")
    image, truth = fields(0, (96, 120))
    write(folder / "a.tif", image)
    write_drawing(folder / "truth/a.geojson", truth, {3: "water", 700: "crop", 65535: "town"})
    return learned(folder, "classes", "unlabelled", values={"range": [0, 2000]})


@pytest.fixture(scope="session")
def patch_model(tmp_path_factory):
    """One in which both the pixel and its patch have a say."""
    folder = write_examples(tmp_path_factory.mktemp("patches"), map(fields, range(3)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(classes, "CONTEXTS", [context for context in classes.CONTEXTS if context.name == "patch"])
        return learned(folder, "classes", "background")
