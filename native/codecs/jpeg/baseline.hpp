// Tonearm's own decoder of baseline JPEGs. Huffman decoding is most of the time that a photo takes,
// and libjpeg works as hard on blocks outside the window as on those inside. This goes to the
// window by an index, and decodes only that.
#pragma once

#include "codecs/jpeg/coefficients.hpp"

namespace tonearm {

class BaselineDecoder {
public:
  // `scan_data` is all of the file that follows the scan's header. False if the image is of another
  // kind. Otherwise this checks the whole scan, unless `stored` shows that it has been, and throws
  // BadRecord for damage.
  bool open(jpeg_decompress_struct &handle, Bytes scan_data, StoredPoints stored);
  // False for a scan that is not damaged, but that only libjpeg decodes.
  bool can_decode() const { return fault_ == ScanFault::none; }
  // False if the sink gave up, or if the scan disagrees with its seek points.
  bool decode(Rect area, McuSink &sink) { return coefficients_.decode(area, sink); }

  bool has_used_seek_points() const { return has_used_seek_points_; }

private:
  JpegScan scan_;
  McuIndex index_;
  CoefficientDecoder coefficients_;
  ScanFault fault_ = ScanFault::none;
  bool has_used_seek_points_ = false;
};

} // namespace tonearm
