// Whether tonearm's own decoder takes a JPEG, and how often it has.
#pragma once

#include <atomic>

#include "codecs/jpeg/jpeg.hpp"

namespace tonearm {

// The user's switch.
inline std::atomic<bool> baseline_decoder_is_allowed{true};

// By that switch, or because our pixels differ from those of the libjpeg that is loaded, on some
// small images of each kind. That is found out on the first call.
bool uses_only_libjpeg();

// Windows decoded by this process.
struct JpegCounts {
  std::atomic<int64_t> by_libjpeg{0}, from_the_top{0}, from_seek_points{0};

  void add(JpegRoute route) {
    ++(route == JpegRoute::by_libjpeg     ? by_libjpeg
       : route == JpegRoute::from_the_top ? from_the_top
                                          : from_seek_points);
  }
};
inline JpegCounts jpeg_counts;

} // namespace tonearm
