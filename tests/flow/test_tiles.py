"""A tiled image must give exactly what the whole image gives."""

import signal

import numpy as np
import psutil
import pytest
import tifffile
import xarray as xr
import zarr
from PIL import Image

import modeseek
from clusters import interrupted_once, until
from helpers import LEVELS_WITHOUT_A_MODEL, assert_same_results, assert_same_stores, holes, mosaic, photo
from modeseek.flow.cluster.local import default_workers


@pytest.fixture
def check(run, tmp_path):
    def check(image, valid=None, *, tile_size, **settings):
        stored = image if valid is None else np.where(valid[..., None], np.atleast_3d(image), np.nan).astype(np.float32)
        channels = np.atleast_3d(stored).shape[2]
        options = {
            "photometric": "rgb" if channels == 3 else "minisblack",
            "planarconfig": "contig" if channels > 1 else None,
        }
        tifffile.imwrite(
            tmp_path / "a.tif", stored.squeeze(2) if stored.shape[2:] == (1,) else stored, tile=(16, 16), **options
        )
        summary, collection = run(tmp_path / "a.tif", tile_size=tile_size, **settings)
        assert (
            not summary.failed and not collection.store.damage("a.tif") and not (tmp_path / "out.zarr/scratch").exists()
        )
        whole = modeseek.segment(stored, settings)
        assert_same_results(collection["a.tif"], whole)
        xr.testing.assert_allclose(
            collection["a.tif"].metrics[["U", "E", "E_literal"]], whole.metrics[["U", "E", "E_literal"]], rtol=1e-9
        )
        assert zarr.open_array(tmp_path / "out.zarr/images/a.tif/labels/stack/label").shards[1:] == (
            tile_size,
            tile_size,
        )
        return whole

    return check


@pytest.mark.parametrize("seed", range(10))
def test_random_tile_sizes_masks_and_channels(check, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(90, 190, 2)
    image = [photo(reduce=2), photo("cell.png", 2), photo("rocket.jpg", 2), mosaic(seed, (190, 190), 12, noise=15)][
        seed % 4
    ][:height, :width]
    settings = {"filter": {"spatial_bandwidth": [5, 1.5][seed % 2]}, "scale_tree": {"smoothing": seed % 3}}
    valid = holes(seed, (height, width)) if seed % 3 else None
    check(image, valid, tile_size=int(rng.integers(29, 80)), levels=[*LEVELS_WITHOUT_A_MODEL, "scale_0.2"], **settings)


def test_a_disc_across_a_tile_corner(check):
    disc = np.hypot(*(np.indices((64, 64)) - 31.5)) < 17
    assert check(disc * np.uint8(200), tile_size=32).level("refined").max() == 2


def test_a_ramp_across_all_tiles(check):
    check(np.add.outer(np.arange(90), 2 * np.arange(130)).astype(np.uint16), tile_size=40)


def test_a_spiral_one_pixel_wide(check):
    image, at, step = np.zeros((63, 63), np.uint8), np.array([1, 1]), np.array([0, 1])
    for length in np.repeat(np.arange(60, 0, -2), 2):
        for _ in range(length):
            image[tuple(at)], at = 255, at + step
        step = np.array([step[1], -step[0]])
    settings = {"values": {"range": [0, 255]}}
    assert np.unique(check(image, tile_size=20, **settings).level("refined")[image > 0]).size == 1


def test_a_diagonal_contact_at_a_corner(check):
    image = np.kron(np.eye(2), np.full((24, 24), 200)).astype(np.uint8)
    assert check(image, tile_size=24).level("refined").max() == 4


def test_min_size_with_specks_on_a_tile_edge(check):
    image = np.full((60, 60, 3), 40, np.uint8)
    image[28:32, 8:12] = image[29:32, 29:32] = image[45:47, 29:31] = 220
    assert check(image, tile_size=30, refine={"min_size": 10}).regions("refined").area.tolist() == [3584, 16]


def test_noise_whose_bins_must_widen(check):
    noise = np.random.default_rng(0).integers(0, 256, (450, 450, 3), np.uint8)
    check(noise, tile_size=240, levels=["pre", "scale_0.2"], scale_tree={"precision": "fine", "last_scale": 0.06})


@pytest.mark.parametrize("rows", [0, 9])
def test_tiles_with_no_valid_pixel(check, rows):
    valid = np.zeros((70, 100), bool)
    valid[30 : 30 + rows, 50:70] = True
    check(mosaic(0, (70, 100)), valid, tile_size=33)


@pytest.mark.parametrize("bandwidth", [5, 7])  # a halo within the rims of the tiles around, and one beyond them
def test_large_tiles(check, bandwidth):
    check(photo(reduce=1)[:, :450], tile_size=200, filter={"spatial_bandwidth": bandwidth})


def test_a_last_tile_one_pixel_wide(check):
    check(photo()[:33, :65], tile_size=32)


def test_other_sources_and_a_collection_range(tmp_path, client):
    image, folder = photo(reduce=5), tmp_path / "in"
    folder.mkdir()
    Image.fromarray(image).save(folder / "a.png")
    tifffile.imwrite(folder / "strips.tif", image[..., 0], rowsperstrip=9, compression="lzw")
    zarr.create_array(folder / "b.zarr", data=image[..., 1] * np.uint16(9), chunks=(30, 30))
    with tifffile.TiffWriter(folder / "pyramid.ome.tif", bigtiff=True) as tiff:
        tiff.write(image, tile=(32, 32), subifds=1, compression="jpeg")
        tiff.write(image[::2, ::2], tile=(32, 32), subfiletype=1)
    for number, inputs in enumerate([folder, xr.DataArray([image], dims=("image", "y", "x", "c")).chunk(y=30)]):
        for tile_size in (70, 4096):
            settings = {"tile_size": tile_size, "values": {"range": "collection"}}
            assert not modeseek.run(inputs, tmp_path / f"{number}-{tile_size}", settings, client).failed
        assert_same_stores(tmp_path / f"{number}-70", tmp_path / f"{number}-4096", rtol=1e-12)  # sums in another order


def test_a_damaged_tile_fails_its_image_alone(run, images):
    tifffile.imwrite(images / "big.tif", photo(reduce=4), tile=(32, 32), compression="zlib")
    with open(images / "big.tif", "r+b") as file:
        file.seek(-2000, 2)
        file.write(bytes(1500))
    summary, collection = run(images, tile_size=64)
    assert list(summary.failed) == ["in/big.tif"] and len(collection) == 3


def test_an_interrupted_image_is_invisible_and_resumes_from_its_tiles(processes, cli_on_cluster, tmp_path):
    Image.fromarray(photo(reduce=1)).save(tmp_path / "a.png")
    store = tmp_path / "out.zarr"
    arguments = [tmp_path / "a.png", "-o", store, "--set", "tile_size=128"]
    driver = processes.run(*arguments)
    until(lambda: len(list(store.glob("scratch/*/*/done/filter-?"))) > 5)
    assert len(psutil.Process(driver.pid).children()) == default_workers(20)  # one image, but 20 tiles
    driver.send_signal(signal.SIGINT)
    driver.communicate()
    finished = [int(path.name.rpartition("-")[2]) for path in store.glob("scratch/*/*/done/filter-?")]
    shards = {
        path: path.stat().st_mtime_ns
        for path in (store / f"images/a.png/convergence/c.{t // 5}.{t % 5}" for t in finished)
    }
    assert len(modeseek.open(store)) == 0

    twins = [processes.run(*arguments, "--workers", 1) for _ in range(2)]  # two at once must not harm each other
    assert [twin.wait(200) for twin in twins] == [0, 0]
    assert shards == {path: path.stat().st_mtime_ns for path in shards} and not (store / "scratch").exists()
    assert_same_results(modeseek.open(store)["a.png"], modeseek.segment(photo(reduce=1)))
    assert cli_on_cluster("verify", store).returncode == 0


def test_scratch_data_that_a_power_cut_damaged_is_not_used(run, tmp_path):
    Image.fromarray(photo(reduce=4)).save(tmp_path / "a.png")
    store = tmp_path / "out.zarr"
    with interrupted_once(lambda: list(store.glob("scratch/*/*/done/filter-0"))):
        run(tmp_path / "a.png", tile_size=64)
    (labels,) = store.glob("scratch/*/*/pre/pieces/0")
    labels.write_bytes(labels.read_bytes()[:-50] + bytes(50))
    assert "damaged" in run(tmp_path / "a.png", tile_size=64)[0].failed["a.png"]
    assert_same_results(run(tmp_path / "a.png", tile_size=64)[1]["a.png"], modeseek.segment(photo(reduce=4)))
