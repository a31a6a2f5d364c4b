import pytest

from assays import write_plate


@pytest.fixture(scope="session")
def plate(tmp_path_factory):
    """The folder of a made-up plate, and its fields by well."""
    folder = tmp_path_factory.mktemp("plate")
    return folder, write_plate(folder)
