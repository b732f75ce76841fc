#include "codecs/jpeg/damage.hpp"

#include <algorithm>

#include <jerror.h>

namespace tonearm {
namespace {

// libjpeg has counted bytes on its way to a marker, and stands at the end of them.
bool has_passed_over_scan_data(const jpeg_decompress_struct &handle, Bytes encoded) {
  if (handle.input_scan_number == 0)
    return false;
  const Bytes read(encoded.data(), handle.src->next_input_byte);
  const Bytes passed = read.last(std::min(size_t(handle.err->msg_parm.i[0]), read.size()));
  // The count can be a sum over several restart intervals, each with a little padding.
  return before_marker(passed).size() == passed.size() && is_scan_data(passed);
}

} // namespace

BadRecord undecodable_jpeg(FailureKind kind, const char *reason) {
  return BadRecord(kind, std::string("the JPEG cannot be decoded (") + reason + ")");
}

FailureKind kind_of_error(const jpeg_decompress_struct &handle) {
  // A 12-bit or lossless file may be sound, though this libjpeg cannot give its pixels.
  const int code = handle.err->msg_code;
  const bool is_unsupported = (code == JERR_BAD_PRECISION && handle.data_precision <= 16) ||
                              (code == JERR_SOF_UNSUPPORTED && handle.input_scan_number == 0);
  return is_unsupported ? FailureKind::schema : FailureKind::image;
}

bool warning_means_damage(const jpeg_decompress_struct &handle, Bytes encoded) {
  switch (handle.err->msg_code) {
  case JWRN_JPEG_EOF:
  case JWRN_HIT_MARKER:
  case JWRN_MUST_RESYNC:
  case JWRN_HUFF_BAD_CODE:
  case JWRN_BOGUS_PROGRESSION:
#if JPEG_LIB_VERSION >= 70 || defined(D_ARITH_CODING_SUPPORTED)
  case JWRN_ARITH_BAD_CODE:
#endif
    return true;
  case JWRN_EXTRANEOUS_DATA:
    return has_passed_over_scan_data(handle, encoded);
  default:
    return false;
  }
}

void require_no_damage(ScanFault fault) {
  switch (fault) {
  case ScanFault::unknown_code:
    throw undecodable_jpeg(FailureKind::image, "Corrupt JPEG data: bad Huffman code");
  case ScanFault::overfull_block:
    throw undecodable_jpeg(FailureKind::image,
                           "Corrupt JPEG data: a block has over 64 coefficients");
  case ScanFault::blocks_left_over:
    throw undecodable_jpeg(FailureKind::image, data_left_over);
  case ScanFault::none:
  case ScanFault::ran_out:
  case ScanFault::spare_zeros:
    return;
  }
}

Bytes before_marker(Bytes data) {
  const auto is_marker = [](uint8_t first, uint8_t second) { return first == 0xFF && second != 0; };
  return {data.begin(), std::ranges::adjacent_find(data, is_marker)};
}

bool is_scan_data(Bytes left_over) {
  constexpr size_t max_stray_bytes = 32, padding_bytes = 4;
  if (left_over.size() <= max_stray_bytes)
    return false;
  const Bytes ending = left_over.last(padding_bytes);
  return size_t(std::ranges::count(ending, ending.back())) < padding_bytes;
}

} // namespace tonearm
