#!/usr/bin/env bash
# Run the tests on the lowest versions that pyproject.toml allows. Needs uv and Python 3.11.
# Usage: ci/lowest.sh [ARGUMENTS FOR PYTEST]. VENV names a folder that keeps the environment for a second trial.
set -euo pipefail
cd "$(dirname "$0")/.."
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
export VIRTUAL_ENV="${VENV:-$scratch/env}"
extras=(--extra={geo,s3,jobqueue,medical,microscopy,dashboard})

# The test tools have no floors, so they are the newest that go with the lowest of everything else.
uv pip compile --quiet pyproject.toml "${extras[@]}" --python-version 3.11 --resolution lowest-direct \
    --output-file "$scratch/lowest.txt"
uv venv --quiet --allow-existing --python 3.11 "$VIRTUAL_ENV"
uv pip install --quiet --requirement "$scratch/lowest.txt" --editable ".[test]"
"$VIRTUAL_ENV/bin/python" -m pytest -m "not window" "$@"
