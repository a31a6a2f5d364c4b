#!/usr/bin/env bash
# Run modeseek with a Windows Python under Wine, as a user of Windows would. Usage: ci/wine.sh FOLDER [CHECKOUT]
# FOLDER keeps that Python, its packages and the compile cache, so that a second trial starts at once.
# Needs root, `make lint` for the environment, micromamba, and Debian's wine, wine64, binutils and iproute2.
# The trial runs in namespaces of its own, with only a loopback interface, and ends with this script.
set -euo pipefail
here=$(cd "$(dirname "$0")/.." && pwd)
folder=$(realpath -m "${1:?Name a folder for the Windows Python.}")
checkout=$(realpath "${2:-$here}")
export WINEPREFIX="$folder/prefix" WINEDEBUG=-all LC_ALL=C.UTF-8
export WINEDLLOVERRIDES=ucrtbase=n,b  # Microsoft's C library, which comes with Python: Wine's lacks parts for numpy

# With an older Python, Dask waits for ever for the coarse ticks of Windows's clock, which Wine's does not have.
python_version=3.13

install_python() {
    micromamba create --quiet --yes --prefix "$folder/python" --platform win-64 \
        --override-channels --channel conda-forge python=$python_version
    "$here/.venv/bin/python" - "$checkout/pyproject.toml" > "$folder/requirements.txt" <<'PYTHON'
import pathlib, sys, tomllib
project = tomllib.loads(pathlib.Path(sys.argv[1]).read_text())["project"]
print(*project["dependencies"], *project["optional-dependencies"]["geo"], sep="\n")
PYTHON
    # pip judges markers by this system, so the packages that only Windows needs are named.
    sed -nE 's/^((colorama|tzdata)==[^ ]+).*/\1/p' "$checkout/constraints.txt" >> "$folder/requirements.txt"
    "$here/.venv/bin/pip" install --quiet --no-compile --platform win_amd64 --python-version $python_version \
        --only-binary :all: --target "$folder/python/Lib/site-packages" \
        --requirement "$folder/requirements.txt" --constraint "$checkout/constraints.txt"
}

if [ "${3:-}" != inside ]; then
    [ -d "$folder/python/Lib/site-packages/numba" ] || install_python
    exec unshare --net --pid --fork --kill-child --mount-proc bash "$0" "$folder" "$checkout" inside
fi
ip link set lo up
wine winecfg -v win10

# pydantic and cryptography take random bytes from a library that Wine 8 lacks. Point them at an older function.
printf 'EXPORTS\nProcessPrng = advapi32.SystemFunction036\n' > "$folder/random.def"
ld -m i386pep --shared --entry 0 "$folder/random.def" -o "$folder/python/bcryptprimitives.dll"
# This optional module of Python's calls another function that Wine 8 lacks.
rm -f "$folder/python/DLLs/_wmi.pyd"

export PYTHONPATH="Z:$checkout/pipeline;Z:$checkout/tests" PYTHONPYCACHEPREFIX='C:\pycache'
export WINEPATH="Z:$folder/python;Z:$folder/python/Library/bin"
trial="$WINEPREFIX/drive_c/trial"
rm -rf "$trial"
mkdir -p "$trial/share" "$trial/card" "$WINEPREFIX/dosdevices/unc/server"
ln -sfn "$trial/share" "$WINEPREFIX/dosdevices/unc/server/share"
ln -sfn "$trial/card" "$WINEPREFIX/dosdevices/e:"
cd "$trial"

# Output goes through a pipe, which Windows encodes as cp1252.
python() { timeout 1200 wine "$folder/python/python.exe" "$@" 2>&1 | cat; }
modeseek() { python -m modeseek "$@"; }

# expect STATUS TEXT COMMAND...: the command must exit with that status, and print that text.
expect() {
    local wanted=$1 text=$2 status=0
    shift 2
    echo "> $*"
    "$@" > output.txt || status=$?
    if [ "$status" != "$wanted" ] || ! grep -aqF "$text" output.txt || grep -aq Traceback output.txt; then
        cat output.txt
        echo "Wine: expected exit $wanted and '$text', and no traceback. The exit was $status."
        exit 1
    fi
}

cat > inputs.py <<'PYTHON'
from pathlib import Path

import numpy as np
import tifffile
from PIL import Image

from helpers import mosaic, write_images

plate = write_images(Path("C:/trial/plate [1]"), 2)
(plate / "01.png").rename(plate / "細胞 é.png")
(plate / "masks").mkdir()
for image in plate.glob("*.png"):
    Image.fromarray(np.tri(24, 30, dtype=bool)).save(plate / "masks" / image.name)
write_images(Path("E:/"), 1)
write_images(Path("//server/share/images"), 2)
Path("E:/空.png").touch()
rows = ["path,dose", r"C:\trial\plate [1]\細胞 é.png,1", r"plate [1]\00.png,2", r"\\server\share\images\01.png,3"]
Path("list.csv").write_text("\n".join(rows), encoding="utf-8-sig")
tifffile.imwrite("large.tif", mosaic(0, (150, 200)), tile=(64, 64))
print("written")
PYTHON
cat > results.py <<'PYTHON'
import numpy as np

import modeseek
from helpers import assert_same_stores

masked = modeseek.open(r"C:\trial\masked.zarr")
assert list(masked) == ["plate [1]/00.png", "plate [1]/細胞 é.png"]
for image_id in masked:
    np.testing.assert_array_equal(masked[image_id].level("objects") > 0, np.tri(24, 30, dtype=bool))
doses = modeseek.open(r"\\server\share\listed.zarr").metrics["dose"].to_series().to_dict()
assert doses == {"images/01.png": 3, "plate [1]/00.png": 2, "plate [1]/細胞 é.png": 1}
assert list(modeseek.open("pattern.zarr")) == ["share/images/00.png", "share/images/01.png"]
assert_same_stores("tiled.zarr", "whole.zarr", rtol=1e-9)
print("right")
PYTHON

expect 0 "4 done, 0 skipped" modeseek demo
expect 0 "0 done, 4 skipped" modeseek demo
expect 0 written python inputs.py
masked=(run 'C:\trial\plate [1]' -o 'C:\trial\masked.zarr' --set 'input.mask={folder}\masks\{stem}.png')
expect 0 "2 done, 0 skipped" modeseek "${masked[@]}"
expect 0 "2 done, 0 skipped" modeseek "${masked[@]}" --overwrite
expect 0 "3 done, 0 skipped" modeseek run 'c:\trial\list.csv' -o '\\server\share\listed.zarr'
expect 0 "2 done, 0 skipped" modeseek run '\\server\share\**\*.png' -o pattern.zarr
expect 1 "1 done, 0 skipped (in the store already), 1 failed" modeseek run 'E:\' -o card.zarr
expect 0 "1 done, 0 skipped" modeseek run large.tif -o tiled.zarr --set tile_size=64
expect 0 "1 done, 0 skipped" modeseek run large.tif -o whole.zarr
expect 0 right python results.py

expect 0 "4 done, 0 failed" modeseek info demo.zarr
expect 0 "1 done, 1 failed" modeseek info card.zarr
expect 0 "All 4 images are whole" modeseek verify demo.zarr
expect 0 'C:\trial\cell.png' modeseek show masked.zarr '細胞 é.png' -o cell.png
expect 0 'C:\trial\report\index.html' modeseek report masked.zarr -o 'C:\trial\report'
for format in tiff geojson csv ome-zarr; do
    exporting=(export masked.zarr -o "C:\\trial\\$format" --format "$format" --level objects --images '*.png')
    expect 0 "Wrote 2 files" modeseek "${exporting[@]}"
    expect 0 "Wrote 2 files" modeseek "${exporting[@]}" --overwrite
done
grep -qF '細胞 é.png' csv/metrics.csv
echo "Wine: every command gave what it should."
