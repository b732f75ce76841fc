#include "codecs/jpeg/baseline.hpp"

#include "codecs/jpeg/damage.hpp"

namespace tonearm {

bool BaselineDecoder::open(jpeg_decompress_struct &handle, Bytes encoded, Bytes scan_data) {
  encoded_ = encoded;
  return scan_.open(handle, scan_data);
}

std::optional<Image> BaselineDecoder::reconstruct(const jpeg_decompress_struct &handle,
                                                  Request request, Buffer &buffer) {
  const std::optional<Rect> area = locate(request);
  if (!area)
    return std::nullopt;
  reconstruction_.begin(handle, scan_, *area);
  if (coefficients_.decode(*area, reconstruction_))
    return reconstruction_.finish(request.window, buffer);
  forget_seek_points();
  return std::nullopt;
}

bool BaselineDecoder::feed(jpeg_decompress_struct &handle, Request request) {
  const std::optional<Rect> area = locate(request);
  if (area)
    feed_.attach(handle, scan_, coefficients_, *area);
  return area.has_value();
}

bool BaselineDecoder::has_fed() {
  if (!feed_.has_succeeded())
    forget_seek_points();
  return feed_.has_succeeded();
}

bool BaselineDecoder::check() { return cover(scan_.mcus()); }

// The MCUs that the window's pixels depend on, once it is known where they start.
std::optional<Rect> BaselineDecoder::locate(Request request) {
  const Size mcu = scan_.mcu_size(), grid = scan_.grid();
  const int height = mcu.height / request.reduction, width = mcu.width / request.reduction;
  // Subsampled chroma is blended with its neighbours.
  const int down = mcu.height > DCTSIZE, across = mcu.width > DCTSIZE;
  const Rect window = request.window;
  const int top = std::max(window.top - down, 0) / height;
  const int left = std::max(window.left - across, 0) / width;
  const int bottom = std::min((window.bottom() - 1 + down) / height + 1, grid.height);
  const int right = std::min((window.right() - 1 + across) / width + 1, grid.width);
  if (!cover(request.checks_all ? scan_.mcus() : uint32_t(bottom) * grid.width))
    return std::nullopt;
  coefficients_.open(scan_, index_);
  return Rect{top, left, bottom - top, right - left};
}

bool BaselineDecoder::cover(uint32_t mcus) {
  SeekPoints &points = index_.points();
  const size_t room = store_ ? store_->room_for(encoded_) : 0;
  points.clear(scan_, room);
  if (room)
    points.decode(scan_, store_->read(encoded_));
  has_used_seek_points_ = points.starts().size() > 1;
  ScanFault fault = index_.cover(scan_, mcus);
  // Nothing that is stored gets an image called damaged.
  if (fault != ScanFault::none && has_used_seek_points_) {
    has_used_seek_points_ = false;
    points.clear(scan_, room);
    fault = index_.cover(scan_, mcus);
  }
  require_no_damage(fault);
  if (fault == ScanFault::none && room && index_.has_grown())
    if (const Bytes encoded = points.encode(); !encoded.empty())
      store_->write(encoded_, encoded);
  return fault == ScanFault::none;
}

void BaselineDecoder::forget_seek_points() {
  if (has_used_seek_points_)
    store_->write(encoded_, {});
}

} // namespace tonearm
