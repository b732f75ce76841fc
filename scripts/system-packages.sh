#!/bin/sh
# Installs the compiler, codec headers and Python parts that the build needs, if any is missing.
# With --apt, installs the Debian packages that follow instead.
set -eu

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

has() { command -v "$1" >/dev/null; }

apt_install() {
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -q -y --no-install-recommends "$@"
}

if [ "${1:-}" = --apt ]; then
    shift
    has apt-get || echo "This needs what Debian calls: $*" >&2
    if has apt-get && ! dpkg -s "$@" >/dev/null 2>&1; then apt_install "$@"; fi
    exit 0
fi

python=${1:-python3}

if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
    echo "tonearm needs Python 3.11 or later. Name one with: make PYTHON=python3.12 ..." >&2
    exit 1
fi

has_headers() {
    printf '#include <%s>\n' cstdio jpeglib.h png.h webp/decode.h zlib.h libdeflate.h |
        "${CXX:-c++}" -std=c++20 -fsyntax-only -x c++ - 2>/dev/null
}

has_python_parts() {
    "$python" -c 'import ensurepip, sysconfig; open(sysconfig.get_path("include") + "/Python.h")' \
        2>/dev/null
}

if has_headers && has_python_parts; then
    exit 0
elif has apt-get; then
    packages="g++ libjpeg-dev libpng-dev libwebp-dev zlib1g-dev libdeflate-dev"
    has_python_parts || packages="$packages python3-dev python3-venv"
    # shellcheck disable=SC2086
    apt_install $packages
elif has dnf; then
    as_root dnf install -y gcc-c++ libjpeg-turbo-devel libpng-devel libwebp-devel zlib-devel \
        libdeflate-devel python3-devel libasan libubsan
elif has brew; then
    brew install jpeg-turbo libpng webp libdeflate
else
    echo "No known package manager. The build will say if a library is missing." >&2
fi
