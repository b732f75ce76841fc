// What every fuzz target shares. Each defines `examine`, which may only throw the core's errors.
#pragma once

#include <cstdlib>

#include "codecs/examine.hpp"
#include "loading/layout.hpp"
#include "records/example.hpp"
#include "records/source.hpp"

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

// Each bit of `choice` sets one option.
inline PixelOptions pixel_options(uint8_t choice) {
  PixelOptions options{bool(choice & 1), bool(choice & 2), bool(choice & 4), bool(choice & 8)};
  if (choice & 16)
    options.background = {255, 128, 0};
  if (choice & 32)
    options.narrowing = 1.0f / 16;
  return options;
}

// From the first four bytes.
inline Rect window_of(Bytes choices, Size size) {
  const int top = choices[0] * size.height / 256, left = choices[1] * size.width / 256;
  return {top, left, choices[2] * (size.height - top) / 256 + 1,
          choices[3] * (size.width - left) / 256 + 1};
}

inline bool is_refused(Bytes encoded) {
  static Examiner examiner;
  try {
    examiner.examine(encoded);
    return false;
  } catch (const BadRecord &) {
    return true;
  }
}

struct SeekPointsInMemory final : SeekPointStore {
  explicit SeekPointsInMemory(size_t room) : room(room) {}
  size_t room_for(Bytes) const override { return room; }
  Bytes read(Bytes) override { return points; }
  void write(Bytes, Bytes stored) override {
    require(stored.size() <= room);
    points.assign(stored.begin(), stored.end());
  }

  size_t room;
  std::vector<uint8_t> points;
};

struct InMemory final : Source {
  InMemory(Bytes content, bool remote) : content(content), remote(remote) {}
  uint64_t size() const override { return content.size(); }
  Bytes read(uint64_t offset, std::span<uint8_t> into) const override {
    const Bytes rest = content.subspan(std::min<size_t>(offset, content.size()));
    const size_t count = std::min(rest.size(), into.size());
    std::copy_n(rest.begin(), count, into.begin());
    return into.first(count);
  }
  bool is_remote() const override { return remote; }
  bool refetch(int attempt) const override { return attempt == 0; }

  Bytes content;
  bool remote;
};

struct NoCallbacks final : PythonCallbacks {
  int orientation(Bytes) override { return 1; }
  Image decode_mask(Bytes encoded, bool, Buffer &buffer) override {
    return decode(encoded, false, {}, buffer);
  }
  Image decode(Bytes, bool, PixelOptions, Buffer &) override {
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
