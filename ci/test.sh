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

install_system_packages() {
    dpkg --status "$@" > /dev/null 2>&1 && return
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends "$@" > /dev/null
}

# The tests start hundreds of processes, and each would compile modeseek's source again. With this, the first import
# of a module keeps its bytecode, so pip need not compile the many that are never imported.
unset PYTHONDONTWRITEBYTECODE
export PIP_COMPILE=false

# By default, the idle threads of OpenMP and OpenBLAS spin, on cores that the other tests need.
export OMP_WAIT_POLICY=passive OPENBLAS_THREAD_TIMEOUT=4

# Debian builds its Python with profile-guided optimisation, which pyenv and the like do not by default.
if /usr/bin/python3.11 -c "import ensurepip" 2> /dev/null; then
    export PYTHON=/usr/bin/python3.11
fi

# uv installs the same pins far sooner. It does not read pip's settings, so it may not reach a mirror.
install_with_uv() {
    make .venv/bin/python &&
        .venv/bin/python -m pip install --quiet uv &&
        make .venv/.installed-test INSTALL=".venv/bin/uv pip install --quiet --python .venv --constraint constraints.txt"
}

install_system_packages "${for_the_report[@]}" "${for_napari[@]}" &
system_packages=$!
install_with_uv || make .venv/.installed-test
make --jobs 2 lint compile  # these need no system package
wait "$system_packages"
make test
