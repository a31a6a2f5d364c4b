"""What reaches the store from the files that people have."""

import os

import numpy as np
import pytest
import tifffile
import xarray as xr
import zarr
from ome_zarr import writer
from ome_zarr.format import FormatV04, FormatV05
from PIL import Image

import modeseek
from helpers import mosaic


def test_odd_names_and_a_store_inside_its_inputs(images, client):
    names = ["é #1 [x] 5%20.png", "a::b?*.png", "back\\slash.png", "labels/a.png", os.fsdecode(b"caf\xe9.png")]
    (images / "labels").mkdir()
    for name in names:
        Image.fromarray(mosaic(5)).save(images / name)
    store = images / "out [1]#%41.zarr"
    assert modeseek.run(images, store, client=client).done == 8
    assert modeseek.run(images, store, client=client).skipped == 8
    collection = modeseek.open(store)
    assert len(collection) == 8 and all(result.level("pre").all() for result in collection.values())
    assert {"in/é #1 [x] 5%20.png", "in/caf%E9.png"} < set(collection)


def test_planes_and_list_columns_become_coordinates(run, images):
    tifffile.imwrite(
        images / "movie.tif", mosaic(0, n_channels=4).T.reshape(2, 2, 30, 24), imagej=True, metadata={"axes": "TZYX"}
    )
    (images / "list.csv").write_text("file,drug,dose,height\nmovie.tif,a,1,7\n00.png,b,2,8\ngone.png,c,3,9\n")
    summary, collection = run(images / "list.csv", input={"t": [1]})
    metrics = xr.open_zarr(f"{summary.store}/metrics").load()
    assert metrics.image.values.tolist() == ["00.png", "gone.png", "movie.tif@t1z0", "movie.tif@t1z1"]
    assert {"drug", "dose", "list_height", "t", "z"} < set(metrics.coords)
    np.testing.assert_array_equal(metrics.z, [np.nan, np.nan, 0, 1])
    assert collection.metrics.U.groupby("drug").mean().drug.values.tolist() == ["a", "b", "c"]
    assert list(summary.failed) == ["gone.png"]

    (images / "list.csv").write_text("file,dose\nmovie.tif,5\n00.png,6\n")
    summary, collection = run(images / "list.csv")
    assert (summary.done, summary.skipped) == (2, 3) and collection.metrics.dose.values.tolist() == [6, 5, 5, 5, 5]


def test_an_ome_set_counts_each_plane_once(run, tmp_path):
    planes = "".join(
        f'<TiffData FirstZ="{z}" IFD="0" PlaneCount="1"><UUID FileName="z{z}.ome.tif">urn:uuid:{z}</UUID></TiffData>'
        for z in range(3)
    )
    (tmp_path / "set").mkdir()
    for z in range(3):
        xml = (
            f'<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" UUID="urn:uuid:{z}">'
            '<Image ID="Image:0"><Pixels ID="Pixels:0" DimensionOrder="XYZCT" Type="uint8" SizeX="30" SizeY="24" '
            f'SizeZ="3" SizeC="1" SizeT="1"><Channel ID="Channel:0"/>{planes}</Pixels></Image></OME>'
        )
        tifffile.imwrite(tmp_path / f"set/z{z}.ome.tif", mosaic(z)[..., 0], description=xml, metadata=None)
    _, collection = run(tmp_path / "set")
    assert list(collection) == [f"set/z0.ome.tif@z{z}" for z in range(3)]
    np.testing.assert_array_equal(collection["set/z0.ome.tif@z2"].labels, modeseek.segment(mosaic(2)[..., 0]).labels)
    (tmp_path / "set/z2.ome.tif").unlink()
    assert "missing" in run(tmp_path / "set", overwrite=True)[0].failed["set/z0.ome.tif@z2"]


@pytest.mark.parametrize("version", [FormatV04(), FormatV05()], ids=["0.4", "0.5"])
def test_an_ome_zarr_plate(run, tmp_path, version):
    plate = zarr.open_group(tmp_path / "plate.zarr", mode="w", zarr_format=version.zarr_format)
    writer.write_plate_metadata(plate, ["A"], ["1", "2"], ["A/1", "A/2"], fmt=version)
    axes = [{"name": "c", "type": "channel"}] + [
        {"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"
    ]
    for column in (1, 2):
        well = plate.require_group("A").require_group(str(column))
        writer.write_well_metadata(well, ["0"], fmt=version)
        field = well.require_group("0")
        field.create_array("0", data=mosaic(column, n_channels=4).T.reshape(2, 2, 30, 24))
        datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [1, 2, 0.5, 0.5]}]}]
        writer.write_multiscales_metadata(field, datasets, fmt=version, axes=axes)
    _, collection = run(tmp_path / "plate.zarr")
    assert collection.metrics.well.values.tolist() == ["A1", "A1", "A2", "A2"]
    result = collection["plate.zarr/A/2/0@z1"]
    assert (result.attrs["pixel_size"], result.attrs["unit"]) == ([0.5, 0.5], "µm")
    np.testing.assert_array_equal(
        result.labels, modeseek.segment(mosaic(2, n_channels=4).swapaxes(0, 1)[..., 1::2]).labels
    )


def test_a_collection_wide_range_is_kept_for_later_images(run, tmp_path):
    (tmp_path / "plate").mkdir()
    wells = [mosaic(0, (60, 70), 1, noise=1)[..., 0] * np.uint16(gain) for gain in (1, 50, 200)]
    for number, well in enumerate(wells[:2]):
        tifffile.imwrite(tmp_path / f"plate/{number}.tif", well)
    run(tmp_path / "plate", values={"range": "collection"})
    tifffile.imwrite(tmp_path / "plate/2.tif", wells[2])
    _, collection = run(tmp_path / "plate", values={"range": "collection"})
    low, high = np.percentile(wells[:2], [0.1, 99.9], method="nearest")
    for result in collection.values():
        assert (result.attrs["value_scale"]["low"], result.attrs["value_scale"]["high"]) == ([low], [high])
    counts = collection.metrics.n_regions.sel(level="refined").values
    assert counts[0] == 1 < counts[1]


def test_an_image_with_no_valid_pixel_is_done(run, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((9, 9), np.nan, np.float32))
    summary, collection = run(tmp_path / "a.tif")
    assert summary.done == 1 and collection.metrics.U.isnull().all() and collection["a.tif"].regions("pre").empty


def test_every_file_of_the_manifest_runs(run, data):
    summary, collection = run(data / "files", levels=["refined"])
    assert not summary.failed and len(collection) == 78
    assert collection["files/geo_f32_nodata_3e38.tif"].attrs["georeference"]["epsg"] == 32632


def test_masks_are_found_from_the_folder_of_the_caller(run, images, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)  # which is not that of the workers
    (tmp_path / "masks").mkdir()
    for left in (10, 20):  # a changed mask is a changed source
        valid = np.tile(np.arange(30) >= left, (24, 1))
        Image.fromarray(valid).save("masks/00.png")
        _, collection = run(images / "00.png", input={"mask": "masks/{stem}.png"})
        assert ((collection["00.png"].labels > 0) == valid).all()


def test_a_readers_warning_reaches_the_driver_once(run, tmp_path, caplog):
    pointer = '<BinaryOnly MetadataFile="gone.companion.ome"/>'
    header = f'<OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06">{pointer}</OME>'
    paths = [tmp_path / f"{seed}.tif" for seed in range(3)]
    for seed, path in enumerate(paths):
        tifffile.imwrite(path, mosaic(seed), description=header, metadata=None)
    assert run(paths, levels=["pre"])[0].done == 3
    assert caplog.text.count("gone.companion.ome is missing") == 1
