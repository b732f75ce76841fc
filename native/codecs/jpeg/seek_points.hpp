// Places in a scan from which decoding can start, kept from one epoch to the next.
#pragma once

#include "codecs/jpeg/scan.hpp"
#include "codecs/seek_store.hpp"

namespace tonearm {

// The start of every stride()-th MCU of a baseline scan.
class SeekPoints {
public:
  // Chooses a stride at which all the points fit in `room` bytes. False, with no points, unless
  // `stored` is what encode() might give for this scan.
  bool decode(const JpegScan &scan, size_t room, Bytes stored);
  // From the start of every MCU. Nothing if the points have no stored form.
  Bytes encode(std::span<const McuStart> starts);

  uint32_t stride() const { return stride_; }
  std::span<const McuStart> starts() const { return starts_; }

private:
  uint32_t stride_ = 1;
  std::vector<McuStart> starts_;
  std::vector<uint8_t> encoded_;
};

} // namespace tonearm
