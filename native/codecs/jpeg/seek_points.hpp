// Places in a scan from which decoding can start, kept from one epoch to the next. They are stored
// only for a file that was checked to its end, so they also show that it is not damaged.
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

// One JPEG's place in a store, if there is a store.
class StoredPoints {
public:
  StoredPoints() = default;
  StoredPoints(SeekPointStore *store, Bytes jpeg)
      : store_(store), jpeg_(jpeg), room_(store ? store->room_for(jpeg) : 0) {}

  size_t room() const { return room_; }
  Bytes read() const { return room_ ? store_->read(jpeg_) : Bytes(); }
  void write(Bytes points) const {
    if (room_ && points.size() <= room_)
      store_->write(jpeg_, points);
  }

private:
  SeekPointStore *store_ = nullptr;
  Bytes jpeg_;
  size_t room_ = 0;
};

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
