#!/usr/bin/env bash
# Check that an install on macOS 14 takes only wheels, with and without the pins. Needs uv. Usage: ci/wheels.sh
# pip takes the newest release even if that has no wheel, so allowing source builds must change nothing.
set -euo pipefail
cd "$(dirname "$0")/.."
export MACOSX_DEPLOYMENT_TARGET=14.0
extras=(--extra={geo,medical,microscopy,napari,s3,gs,az,jobqueue,dashboard})

resolve() { uv pip compile --quiet --no-header --no-annotate pyproject.toml "${extras[@]}" "$@"; }

for processor in aarch64 x86_64; do
    for python in 3.11 3.12 3.13 3.14; do
        if [ "$processor $python" = "x86_64 3.14" ]; then continue; fi  # numba has no wheel for it
        target=(--python-platform "$processor-apple-darwin" --python-version "$python")
        newest=$(resolve "${target[@]}")
        wheels=$(resolve "${target[@]}" --only-binary :all:)
        diff <(echo "$newest") <(echo "$wheels")
        resolve "${target[@]}" --only-binary :all: --constraint constraints.txt > /dev/null
        echo "$processor, Python $python: ok"
    done
done
