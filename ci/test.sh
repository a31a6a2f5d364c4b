#!/usr/bin/env bash
# What CI runs: the README's test command.
set -euo pipefail
cd "$(dirname "$0")/.."
make test
