// Where a scan's MCUs start: from seek points as far as they reach, and by passing over the rest.
// That pass also finds damage which libjpeg takes in silence.
#pragma once

#include <optional>

#include "codecs/jpeg/block_skipper.hpp"
#include "codecs/jpeg/seek_points.hpp"

namespace tonearm {

class McuIndex {
public:
  struct Entry {
    uint32_t mcu;
    McuStart start;
  };

  SeekPoints &points() { return points_; }

  // Checks the first `end` MCUs, unless the points say that they were, and extends the points.
  // Call once for each setting of the points. After a fault, the index is not to be used.
  ScanFault cover(const JpegScan &scan, uint32_t end);
  // Whether cover() had to pass over any MCU.
  bool has_grown() const { return !found_.empty(); }

  // The nearest MCU with a known start. `mcu` is one that is covered.
  Entry at_or_before(uint32_t mcu) const;
  // The first seek point after `mcu` that came from the store, if there is one.
  std::optional<Entry> stored_point_after(uint32_t mcu) const;

private:
  uint32_t next_mcu() const { return first_found_ + uint32_t(found_.size()); }
  bool is_in_step() const { return fault_ == ScanFault::none || fault_ == ScanFault::spare_zeros; }
  bool may_go_on() const { return next_mcu() < stop_ && is_in_step(); }
  void pass_interval(uint32_t end);
  void pass_mcu();
  void pass_in_lanes(uint32_t bits);
  void join_lane(std::span<const uint32_t> positions);
  bool are_blocks_left_over() const;

  const JpegScan *scan_ = nullptr;
  SeekPoints points_;
  size_t stored_points_ = 0;
  BlockSkipper skipper_;
  // The start of each MCU that cover() passed over, and then that of the next.
  uint32_t first_found_ = 0;
  std::vector<McuStart> found_;
  McuStart next_;
  // Within the restart interval that is being passed: the MCU to stop at, and its last bit.
  uint32_t stop_ = 0, limit_ = 0;
  ScanFault fault_ = ScanFault::none;
};

} // namespace tonearm
