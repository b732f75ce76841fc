// Bounds on what a record may ask of memory and time. tonearm/_checks.py sets them.
#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace tonearm::limits {

inline std::atomic<uint64_t> record_bytes{1 << 30}, batch_bytes{uint64_t{8} << 30};
inline std::atomic<int64_t> image_pixels{1 << 28}, jpeg_scans{256};

template <typename T>
std::string over(const std::atomic<T> &limit, const char *unit, const char *variable) {
  return "over the limit of " + std::to_string(limit.load()) + " " + unit + " (TONEARM_MAX_" +
         variable + ")";
}

inline std::string over_record_bytes() { return over(record_bytes, "bytes", "RECORD_BYTES"); }
inline std::string over_batch_bytes() { return over(batch_bytes, "bytes", "BATCH_BYTES"); }
inline std::string over_image_pixels() { return over(image_pixels, "pixels", "IMAGE_PIXELS"); }
inline std::string over_jpeg_scans() { return over(jpeg_scans, "scans", "JPEG_SCANS"); }

} // namespace tonearm::limits
