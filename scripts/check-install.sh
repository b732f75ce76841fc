#!/usr/bin/env bash
# Installs $2 (a wheel, an sdist or a git+file URL) with the Python $1 into a new environment
# outside the checkout, and runs the demo there.
set -euo pipefail
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$1" -m venv "$work/env"
"$work/env/bin/pip" install --quiet "$2"
cd "$work"
env/bin/tonearm --version
TONEARM_CACHE_DIR="$work/cache" env/bin/tonearm demo demo
