import pytest

from teaching import discs, fields, learned, write_examples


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
