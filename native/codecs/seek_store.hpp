// What decoding an image found out, kept from one epoch to the next. Nothing is stored until the
// file has been checked to its end, so an entry also shows that the file is not damaged.
#pragma once

#include "base/bytes.hpp"

namespace tonearm {

// Keeps each image file's seek points as bytes, which it gives back unchanged or not at all.
class SeekPointStore {
public:
  virtual ~SeekPointStore() = default;

  // How many bytes it can keep for this file, which may be none.
  virtual size_t room_for(Bytes file) const = 0;
  // Valid until the next call.
  virtual Bytes read(Bytes file) = 0;
  virtual void write(Bytes file, Bytes points) = 0;
};

// One file's place in a store, if there is a store.
class StoredPoints {
public:
  StoredPoints() = default;
  StoredPoints(SeekPointStore *store, Bytes file)
      : store_(store), file_(file), room_(store ? store->room_for(file) : 0) {}

  size_t room() const { return room_; }
  Bytes read() const { return room_ ? store_->read(file_) : Bytes(); }
  void write(Bytes points) const {
    if (room_ && points.size() <= room_)
      store_->write(file_, points);
  }

private:
  SeekPointStore *store_ = nullptr;
  Bytes file_;
  size_t room_ = 0;
};

} // namespace tonearm
