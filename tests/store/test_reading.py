"""A Snapshot reads what numpy's indexing gives of the values that were written."""

import json
import pickle

import numpy as np
import pytest
import xarray as xr
import zarr

import modeseek
from modeseek.results.contents import ContentsInStore
from modeseek.store import encoding, layout, reading
from modeseek.store.folder import Folder
from modeseek.store.pack import Pack
from modeseek.store.root import checksums


def written(container, path, values, tile_size=None):
    plan = encoding.encoding_for(layout.IMAGE_VARIABLES[path], values.shape, values.dtype, tile_size)
    objects, members = encoding.hierarchy({path: plan}, {})
    objects |= {f"{path}/{key}": data for key, data in plan.objects(values).items()}
    metadata = encoding.to_json(encoding.group({"checksums": checksums(objects)}, members))
    container.put_group(objects, metadata)
    return reading.Snapshot(container.afresh(), json.loads(metadata))


def any_selector(rng, size):
    start, stop = sorted(rng.integers(-size, size + 2, 2).tolist())
    choices = [int(rng.integers(-size, size)), slice(None), slice(start, stop), slice(start, None, 7)]
    return [*choices, slice(None, None, -3), rng.integers(0, size, 4)][rng.integers(6)]


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize(
    ("path", "shape", "dtype", "tile_size"),
    [
        (layout.LABELS, (3, 50, 70), "uint32", None),
        (layout.LABELS, (3, 50, 70), "uint32", 32),
        ("filtered", (2, 1100, 1030), "uint8", None),
        ("filtered", (2, 50, 70), ">u2", None),
        ("convergence", (50, 70), "uint32", 32),
        ("regions/bbox", (2**18 + 5, 4), "uint32", None),
        ("regions/mean", (40, 3), "float64", None),
    ],
)
def test_any_selection(tmp_path, is_packed, path, shape, dtype, tile_size):
    rng = np.random.default_rng(0)
    values = rng.integers(0, 200, shape).astype(dtype)
    folder = Folder(str(tmp_path))
    snapshot = written(Pack(folder, "a.zip") if is_packed else folder, path, values, tile_size)
    lazy = pickle.loads(pickle.dumps(ContentsInStore(snapshot, None, None)._data_array(path).variable))
    for _ in range(12):
        selection = tuple(any_selector(rng, size) for size in shape)
        expected = xr.Variable(lazy.dims, values)[selection].values
        if slice(None, None, -3) not in [part for part in selection if isinstance(part, slice)]:  # xarray turns those
            (found,) = snapshot.read([path], selection)
            np.testing.assert_array_equal(found, expected)
            assert found.shape == expected.shape
        if expected.size:
            np.testing.assert_array_equal(lazy[selection].values, expected)
    if not is_packed:
        np.testing.assert_array_equal(zarr.open_array(tmp_path / path, mode="r")[:], values)


def test_a_shard_whose_index_names_another_whole_chunk_is_damaged(tmp_path):
    snapshot = written(Folder(str(tmp_path)), layout.LABELS, np.arange(2 * 16 * 16, dtype="u4").reshape(2, 16, 16), 16)
    shard = tmp_path / layout.LABELS / "c.0.0.0"
    data = shard.read_bytes()
    shard.write_bytes(data[:-36] + data[-20:-4] + data[-36:-20] + data[-4:])
    with pytest.raises(modeseek.StoreError, match="damaged"):
        snapshot.read([layout.LABELS], (0,))


@pytest.mark.parametrize("harm", ["flipped", "cut short", "emptied", "deleted"])
def test_a_harmed_shard_is_an_error_and_not_zeros(tmp_path, harm):
    snapshot = written(Folder(str(tmp_path)), layout.LABELS, np.arange(2 * 16 * 16, dtype="u4").reshape(2, 16, 16), 16)
    shard = tmp_path / layout.LABELS / "c.0.0.0"
    data = shard.read_bytes()
    shard.unlink()
    harmed = {"flipped": data[:40] + bytes([data[40] ^ 1]) + data[41:], "cut short": data[-36:], "emptied": b""}
    if harm in harmed:
        shard.write_bytes(harmed[harm])
    with pytest.raises(modeseek.StoreError, match="is missing" if harm == "deleted" else "is damaged"):
        snapshot.read([layout.LABELS], (1 if harm == "cut short" else 0,))


@pytest.mark.parametrize("n_rows", [0, 7])
def test_text_of_no_chunk_or_of_several_comes_back_as_objects(tmp_path, monkeypatch, n_rows):
    monkeypatch.setattr(encoding, "_TABLE_ROWS", 3)
    values = np.array([f"é{row}" for row in range(n_rows)], object)
    (found,) = written(Folder(str(tmp_path)), "regions/level", values).read(["regions/level"])
    np.testing.assert_array_equal(found, values, strict=True)


def test_decoded_arrays_do_not_pile_up(tmp_path):
    values = np.ones((4, 1024, 1024), np.uint32)
    written(Folder(str(tmp_path)), layout.LABELS, values)
    held = [reading.Snapshot(Folder(str(tmp_path)), Folder(str(tmp_path)).metadata()) for _ in range(8)]
    assert all(snapshot.read([layout.LABELS], (0, 0, 0)) == [1] for snapshot in held)
    assert [bool(snapshot.decoded) for snapshot in held] == [False] * 4 + [True] * 4
    assert held[0].read([layout.LABELS], (3, 5, 5)) == [1]
