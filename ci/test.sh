#!/usr/bin/env bash
# What CI runs: the README's test command, with the browser and the screen that some tests skip without.
set -euo pipefail
cd "$(dirname "$0")/.."
for_the_report=(chromium)
# A virtual screen, OpenGL in software, and what Qt's wheels leave to the system.
for_napari=(
    xvfb xauth libgl1 libegl1 libglx-mesa0 libgl1-mesa-dri libdbus-1-3 libglib2.0-0 libfontconfig1 fonts-dejavu-core
    libxkbcommon-x11-0 libx11-xcb1 libxcb-cursor0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-randr0
    libxcb-render-util0 libxcb-shape0 libxcb-xinerama0 libgssapi-krb5-2
)
if ! dpkg --status "${for_the_report[@]}" "${for_napari[@]}" > /dev/null 2>&1; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends \
        "${for_the_report[@]}" "${for_napari[@]}" > /dev/null
fi
make test
