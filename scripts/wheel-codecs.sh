#!/usr/bin/env bash
# Builds the codecs that published wheels carry, into the prefix $1. The build images' own
# libjpeg-turbo is too old, and Homebrew's would need the newest macOS. Untested, as its workflow is.
set -euo pipefail
prefix=$1
work=$(mktemp -d)

if [ "$(uname -m)" = x86_64 ]; then
  if [ "$(uname)" = Darwin ]; then brew install nasm; else dnf install -y nasm; fi
fi

build() {
  local repository=$1 tag=$2 name=${1#*/}
  shift 2
  git clone --quiet --depth 1 --branch "$tag" "https://github.com/$repository" "$work/$name"
  cmake -S "$work/$name" -B "$work/$name/build" -DCMAKE_BUILD_TYPE=Release \
    -DCMAKE_INSTALL_PREFIX="$prefix" -DCMAKE_INSTALL_LIBDIR=lib \
    -DCMAKE_INSTALL_NAME_DIR="$prefix/lib" "$@"
  cmake --build "$work/$name/build" --parallel --target install
}

build libjpeg-turbo/libjpeg-turbo 3.1.2 -DREQUIRE_SIMD=ON -DWITH_TURBOJPEG=OFF
build ebiggers/libdeflate v1.24 -DLIBDEFLATE_BUILD_GZIP=OFF
build pnggroup/libpng v1.6.50 -DPNG_TESTS=OFF -DPNG_TOOLS=OFF -DPNG_FRAMEWORK=OFF
build webmproject/libwebp v1.6.0 -DBUILD_SHARED_LIBS=ON \
  -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,GIF2WEBP,IMG2WEBP,VWEBP,WEBPINFO,LIBWEBPMUX,WEBPMUX,EXTRAS}=OFF
