#!/usr/bin/env bash
# Install a wheel, and the committed tree through git, into new environments, and run the demo outside
# the checkout. Usage: ci/install.sh python3.11 python3.13
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
for python in "${@:-python3}"; do
    for route in wheel git; do
        cd "$(mktemp -d -p "$scratch")"
        "$python" -m venv env
        source="git+file://$checkout"
        if [ $route = wheel ]; then
            env/bin/pip wheel --quiet --no-deps --wheel-dir dist "$checkout"
            source=$(echo dist/*.whl)
        fi
        env/bin/pip install --quiet "$source"
        env/bin/modeseek demo
        env/bin/modeseek info demo.zarr | grep "4 done, 0 failed"
        echo "$python, $route: ok"
    done
done
