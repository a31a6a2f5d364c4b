#!/usr/bin/env bash
# What CI runs: the README's test command, with the browser that the report's tests skip without.
set -euo pipefail
cd "$(dirname "$0")/.."
if ! command -v chromium > /dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq --yes --no-install-recommends chromium > /dev/null
fi
make test
