// Places in a scan from which decoding can start, kept from one epoch to the next.
#pragma once

#include "codecs/jpeg/scan.hpp"

namespace tonearm {

// Keeps each JPEG's seek points as bytes, which it gives back unchanged or not at all.
class SeekPointStore {
public:
  virtual ~SeekPointStore() = default;

  // How many bytes it can keep for this JPEG, which may be none.
  virtual size_t room_for(Bytes jpeg) const = 0;
  // Valid until the next call.
  virtual Bytes read(Bytes jpeg) = 0;
  virtual void write(Bytes jpeg, Bytes points) = 0;
};

// The start of every stride()-th MCU, among the first checked() of them.
class SeekPoints {
public:
  // Only the scan's own start, with a stride at which all the points will fit in `room` bytes.
  void clear(const JpegScan &scan, size_t room);
  // Call after clear(). Leaves it so unless `stored` is what encode() might give for this scan.
  void decode(const JpegScan &scan, Bytes stored);
  // Nothing if the points have no stored form.
  Bytes encode();

  uint32_t stride() const { return stride_; }
  // These MCUs are known to have no fault.
  uint32_t checked() const { return checked_; }
  std::span<const McuStart> starts() const { return starts_; }

  // `found` are the starts of the MCUs from that of the last point onwards, which have no fault.
  void extend(std::span<const McuStart> found);

private:
  uint32_t stride_ = 1, checked_ = 0;
  std::vector<McuStart> starts_;
  std::vector<uint8_t> encoded_;
};

} // namespace tonearm
