#include "codecs/jpeg/damage.hpp"

#include <jerror.h>

namespace tonearm {
namespace {

const char *describe(ScanFault fault) {
  switch (fault) {
  case ScanFault::ran_out:
    return "Corrupt JPEG data: premature end of data segment";
  case ScanFault::unknown_code:
    return "Corrupt JPEG data: bad Huffman code";
  case ScanFault::overfull_block:
    return "Corrupt JPEG data: a block has over 64 coefficients";
  case ScanFault::beyond_band:
    return "Corrupt JPEG data: a coefficient is out of its scan's range";
  default:
    return "Corrupt JPEG data: part of the scan is left over";
  }
}

} // namespace

void require_no_damage(ScanFault fault) {
  if (is_damage(fault))
    throw undecodable_jpeg(FailureKind::image, describe(fault));
}

BadRecord undecodable_jpeg(FailureKind kind, const char *reason) {
  return BadRecord(kind, std::string("the JPEG cannot be decoded (") + reason + ")");
}

FailureKind kind_of_error(const jpeg_decompress_struct &handle) {
  // A 12-bit or lossless file may be intact, though this libjpeg cannot give its pixels.
  const int code = handle.err->msg_code;
  const bool is_unsupported = (code == JERR_BAD_PRECISION && handle.data_precision <= 16) ||
                              (code == JERR_SOF_UNSUPPORTED && handle.input_scan_number == 0);
  return is_unsupported ? FailureKind::schema : FailureKind::image;
}

bool warning_means_damage(const jpeg_decompress_struct &handle) {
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
  default:
    return false;
  }
}

} // namespace tonearm
