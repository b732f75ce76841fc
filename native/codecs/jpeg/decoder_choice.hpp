// Whether tonearm's own decoder takes a JPEG, and how often it has.
#pragma once

#include <atomic>

#include "codecs/jpeg/baseline.hpp"

namespace tonearm {

// The user's switch.
inline std::atomic<bool> baseline_decoder_is_allowed{true};

// Whether BaselineDecoder gives the pixels of the libjpeg that is loaded, on some small images
// of each kind. It is found out on the first call.
bool baseline_decoder_is_proven();

// `decoder`, or null where libjpeg is to do all the work.
BaselineDecoder *baseline_decoder_for(Bytes encoded, BaselineDecoder &decoder);

// Windows decoded by this process.
struct JpegCounts {
  std::atomic<int64_t> by_libjpeg{0}, from_the_top{0}, from_seek_points{0};
};
inline JpegCounts jpeg_counts;

} // namespace tonearm
