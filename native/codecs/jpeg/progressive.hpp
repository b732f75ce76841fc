// Tonearm's own decoder of progressive JPEGs. libjpeg reads one scan after another into the whole
// image's coefficients. This reads a row of MCUs from every scan, so the row stays in the CPU's
// cache, and it keeps coefficients only for the window.
#pragma once

#include "codecs/jpeg/coefficients.hpp"
#include "codecs/jpeg/progressive_blocks.hpp"

namespace tonearm {

class ProgressiveDecoder {
public:
  // `scan_data` is all of the file that follows the first scan's header. False if the image is of
  // another kind, and otherwise one of the next two must be called.
  bool open(const jpeg_decompress_struct &handle, Bytes scan_data, StoredPoints stored);
  // These check every scan to its end, unless `stored` shows that it has been, and throw BadRecord
  // for damage. False if the sink gave up, or if a scan disagrees with its seek points.
  bool decode(Rect area, McuSink &sink) { return read(area, &sink); }
  void check() { read({}, nullptr); }

  // How much of `scan_data` holds scans.
  size_t bytes() const { return scans_.bytes(); }
  bool has_used_seek_points() const { return has_used_seek_points_; }

private:
  struct Component {
    // Its blocks in the image, without those that only fill up the last MCUs.
    Size size;
    // Those of one row of MCUs, with `stride` in each of their rows.
    std::vector<ProgressiveBlock> blocks;
    size_t stride;
  };

  bool read(Rect area, McuSink *sink);
  void begin_row(Rect kept);
  ScanFault read_row(int row);
  ScanFault read_row_with_bmi2(int row);
  ScanFault read_interleaved(const ProgressiveScan &scan, ScanCursor &cursor, int row);
  ScanFault read_alone(const ProgressiveScan &scan, ScanCursor &cursor, int row);
  template <typename ReadMcu>
  ScanFault read_mcus(const ProgressiveScan &scan, ScanCursor &cursor, uint32_t first,
                      uint32_t count, ReadMcu read_mcu) const;

  template <typename Visit> void for_each_stored_field(Visit visit);
  void restore_points();
  void add_point();
  bool go_to_point(int number);

  ProgressiveScans scans_;
  McuGrid grid_;
  std::vector<Component> components_;
  std::vector<ScanCursor> cursors_;
  // The kept MCUs of one row, and then a spare one.
  std::vector<int16_t> coefficients_;

  StoredPoints stored_;
  // A seek point holds every scan's cursor. There is one after each `stride_` rows of MCUs.
  std::vector<uint8_t> points_;
  size_t point_bytes_ = 0;
  int stride_ = 1;
  bool has_used_seek_points_ = false;
};

} // namespace tonearm
