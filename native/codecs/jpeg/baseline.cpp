#include "codecs/jpeg/baseline.hpp"

namespace tonearm {

bool BaselineDecoder::open(jpeg_decompress_struct &handle, Bytes scan_data, StoredPoints stored) {
  if (!scan_.open(handle, scan_data))
    return false;
  has_used_seek_points_ = index_.restore(scan_, stored.room(), stored.read());
  fault_ = has_used_seek_points_ ? ScanFault::none : index_.build(scan_);
  require_no_damage(fault_);
  if (!has_used_seek_points_ && can_decode() && stored.room())
    if (const Bytes points = index_.encode(); !points.empty())
      stored.write(points);
  coefficients_.open(scan_, index_);
  return true;
}

} // namespace tonearm
