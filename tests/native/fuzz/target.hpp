// What every fuzz target shares. Each defines `examine`, which may only throw the core's errors.
#pragma once

#include <cstdlib>

#include "loading/layout.hpp"

namespace tonearm {

void examine(Bytes input);

inline void require(bool holds) {
  if (!holds)
    std::abort();
}

// So that the sanitizer sees every pixel that a decoder claims to have made.
inline uint64_t sum_of(const Image &image) {
  uint64_t sum = 0;
  for (int y = 0; y < image.size.height; ++y)
    for (size_t i = 0; i < image.row_bytes(); ++i)
      sum += image.row(y)[i];
  static volatile uint64_t kept;
  kept = sum;
  return kept;
}

struct NoCallbacks final : PythonCallbacks {
  int orientation(Bytes) override { return 1; }
  Image decode_mask(Bytes encoded, bool, Buffer &buffer) override {
    return decode(encoded, false, {}, buffer);
  }
  Image decode(Bytes, bool, Keeping, Buffer &) override {
    throw BadRecord(FailureKind::image, "another format");
  }
  Image apply(int, const Image &, uint64_t, Buffer &) override {
    throw UnsupportedRecord(FailureKind::image, "no function");
  }
};

} // namespace tonearm

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
  using namespace tonearm;
  // Larger images take the same paths, only more slowly.
  limits::image_pixels = 1 << 18;
  try {
    examine({data, size});
  } catch (const BadRecord &) {
  } catch (const UnsupportedRecord &) {
  }
  return 0;
}
