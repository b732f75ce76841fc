// Inflates a GZIP or ZLIB stream, and tells where inflating could later begin afresh.
#pragma once

#include "base/bytes.hpp"
#include "base/errors.hpp"

#define ZLIB_CONST
#include <zlib.h>

namespace tonearm {

// Python's zlib can resume at a block that starts on a whole byte, but cannot find one.
class BoundaryFinder {
public:
  struct Progress {
    size_t used, made;
    bool at_boundary, ended;
  };

  explicit BoundaryFinder(int window_bits) {
    if (inflateInit2(&stream_, window_bits) != Z_OK)
      throw std::bad_alloc();
  }
  BoundaryFinder(const BoundaryFinder &) = delete;
  ~BoundaryFinder() { inflateEnd(&stream_); }

  // Stops at such a block, at the stream's end, or when either span is used up.
  Progress inflate(Bytes in, std::span<uint8_t> out) {
    constexpr int between_blocks = 128, in_last_block = 64, spare_bits = 63;
    stream_.next_in = in.data();
    stream_.avail_in = uInt(in.size());
    stream_.next_out = out.data();
    stream_.avail_out = uInt(out.size());
    int status;
    bool at_boundary;
    do {
      status = ::inflate(&stream_, Z_BLOCK);
      if (status != Z_OK && status != Z_STREAM_END && status != Z_BUF_ERROR)
        throw BadRecord(FailureKind::framing, "the compressed stream is damaged");
      at_boundary =
          status == Z_OK &&
          (stream_.data_type & (between_blocks | in_last_block | spare_bits)) == between_blocks;
    } while (status == Z_OK && !at_boundary);
    if (status == Z_STREAM_END)
      inflateReset(&stream_);
    return {in.size() - stream_.avail_in, out.size() - stream_.avail_out, at_boundary,
            status == Z_STREAM_END};
  }

private:
  z_stream stream_{};
};

} // namespace tonearm
