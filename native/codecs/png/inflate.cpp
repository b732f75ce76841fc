#include "codecs/png/inflate.hpp"

#ifdef TONEARM_LIBDEFLATE
#include <libdeflate.h>
#else
#define ZLIB_CONST
#include <zlib.h>
#endif

namespace tonearm {

#ifdef TONEARM_LIBDEFLATE

struct Inflater::State {
  libdeflate_decompressor *handle = libdeflate_alloc_decompressor();
  ~State() { libdeflate_free_decompressor(handle); }
};

bool Inflater::inflate(Bytes stream, std::span<uint8_t> out, Format format) {
  const auto decompress =
      format == Format::raw ? libdeflate_deflate_decompress : libdeflate_zlib_decompress;
  return state_->handle && decompress(state_->handle, stream.data(), stream.size(), out.data(),
                                      out.size(), nullptr) == LIBDEFLATE_SUCCESS;
}

uint32_t zlib_crc32(Bytes bytes) { return libdeflate_crc32(0, bytes.data(), bytes.size()); }

std::string inflate_library() { return "libdeflate " LIBDEFLATE_VERSION_STRING; }

#else

struct Inflater::State {
  z_stream handle{};
  const bool ready = inflateInit(&handle) == Z_OK;
  ~State() { inflateEnd(&handle); }
};

bool Inflater::inflate(Bytes stream, std::span<uint8_t> out, Format format) {
  z_stream &handle = state_->handle;
  const int window_bits = format == Format::raw ? -MAX_WBITS : MAX_WBITS;
  if (!state_->ready || inflateReset2(&handle, window_bits) != Z_OK)
    return false;
  handle.next_in = stream.data();
  handle.avail_in = uInt(stream.size());
  handle.next_out = out.data();
  handle.avail_out = uInt(out.size());
  return ::inflate(&handle, Z_FINISH) == Z_STREAM_END && handle.avail_out == 0;
}

uint32_t zlib_crc32(Bytes bytes) { return uint32_t(crc32(0, bytes.data(), uInt(bytes.size()))); }

std::string inflate_library() { return "zlib " ZLIB_VERSION; }

#endif

Inflater::Inflater() : state_(std::make_unique<State>()) {}
Inflater::~Inflater() = default;

} // namespace tonearm
