// Where a scan's MCUs start: from seek points, or by passing over all of it. That pass also finds
// damage which libjpeg takes in silence.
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

  // Takes the seek points that are stored in `room` bytes. If that fails, call build().
  bool restore(const JpegScan &scan, size_t room, Bytes stored);
  // After a fault, the index is not to be used.
  ScanFault build(const JpegScan &scan);
  // The seek points to store, after build().
  Bytes encode() { return points_.encode(found_); }

  // The nearest MCU with a known start.
  Entry at_or_before(uint32_t mcu) const;
  // The first seek point after `mcu` that came from the store, if there is one.
  std::optional<Entry> stored_point_after(uint32_t mcu) const;

private:
  uint32_t next_mcu() const { return uint32_t(found_.size()); }
  bool is_in_step() const { return !is_damage(fault_); }
  bool may_go_on() const { return next_mcu() < stop_ && is_in_step(); }
  void pass_interval(uint32_t number);
  void pass_mcu();
  void pass_in_lanes(uint32_t bits);
  void join_lane(std::span<const uint32_t> positions);
  void follow_lane(std::span<const uint32_t> positions);
  bool are_blocks_left_over() const;

  const JpegScan *scan_ = nullptr;
  SeekPoints points_;
  BlockSkipper skipper_;
  // The start of each MCU that build() passed over, and then that of the next.
  std::vector<McuStart> found_;
  McuStart next_;
  // Within the restart interval that is being passed: the MCU to stop at, and its last bit.
  uint32_t stop_ = 0, limit_ = 0;
  ScanFault fault_ = ScanFault::none;
};

} // namespace tonearm
