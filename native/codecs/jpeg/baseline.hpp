// Tonearm's own decoder of baseline JPEGs. Huffman decoding is most of the time that a photo takes,
// and libjpeg works as hard on blocks outside the window as on those inside. This goes to the
// window by an index, and decodes only that.
#pragma once

#include "codecs/jpeg/libjpeg_feed.hpp"
#include "codecs/jpeg/reconstruction.hpp"

namespace tonearm {

// A thread keeps one, for its memory.
class BaselineDecoder {
public:
  // It must outlive this.
  void keep_seek_points_in(SeekPointStore *store) { store_ = store; }

  // `scan_data` is all of `encoded` that follows the scan's header. False if the image is of
  // another kind, and otherwise one of the following may be called.
  bool open(jpeg_decompress_struct &handle, Bytes encoded, Bytes scan_data);

  // These check the scan from its start to the window's last row, or to its end if `checks_all`.
  // They throw BadRecord for damage, and fail if the image is for libjpeg to decode after all.
  struct Request {
    Rect window;
    int reduction = 1;
    bool checks_all = false;
  };
  std::optional<Image> reconstruct(const jpeg_decompress_struct &handle, Request request,
                                   Buffer &buffer);
  // Call after jpeg_start_decompress, and call has_fed() after reading the rows.
  bool feed(jpeg_decompress_struct &handle, Request request);
  bool has_fed();
  // The whole scan, with no pixels.
  bool check();

  // Whether the last image was decoded from stored seek points, with no pass from its top.
  bool has_used_seek_points() const { return has_used_seek_points_; }

private:
  std::optional<Rect> locate(Request request);
  bool cover(uint32_t mcus);
  void forget_seek_points();

  SeekPointStore *store_ = nullptr;
  Bytes encoded_;
  JpegScan scan_;
  McuIndex index_;
  CoefficientDecoder coefficients_;
  Reconstruction reconstruction_;
  LibjpegFeed feed_;
  bool has_used_seek_points_ = false;
};

} // namespace tonearm
