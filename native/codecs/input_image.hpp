// One stored image, whatever its format, from which windows of pixels are read.
#pragma once

#include <optional>

#include "base/python_callbacks.hpp"
#include "codecs/exif.hpp"
#include "codecs/png/png.hpp"
#include "codecs/raw.hpp"
#include "codecs/seek_store.hpp"

namespace tonearm {

struct DecodeOptions {
  int channels = 3;
  bool fast_dct = false, exif = false, reduce = false;
};

// A thread opens one image after another in the same object, to reuse its memory.
class InputImage {
public:
  InputImage(DecodeOptions options, PythonCallbacks &callbacks);
  ~InputImage();

  // The store must outlive this.
  void keep_seek_points_in(SeekPointStore *store) { seek_points_ = store; }

  // The content decides the format. A JPEG or a WebP is not decoded until it is read.
  void open_encoded(Bytes encoded, PixelOptions pixels = {});
  void open_raw(const RawImage &raw, PixelOptions pixels = {});
  // `whole` is what whole() once gave, or lies in stacked(), and stays where it is.
  void open_decoded(const Image &whole, int orientation);
  // Memory that opening an image leaves alone, in which to put several together.
  Buffer &stacked() { return stacked_; }

  Size size() const { return size_; }
  // The EXIF orientation by which its targets must be turned, and its size before that.
  int orientation() const { return orientation_; }
  Size stored_size() const {
    return turning_of(orientation_).transposed ? Size{size_.width, size_.height} : size_;
  }
  bool has_floats() const { return held_ && held_->depth == Depth::float32; }
  bool may_reduce() const;

  // Stays valid until the next image is opened, and serves later calls to read().
  const Image &whole();
  // The same for a part of the image.
  void hold(Rect window);
  // Valid until the next call. See JpegOptions for `reduction`.
  Image read(Rect window, int reduction = 1);

private:
  struct Buffers {
    Buffer decoded, converted;
  };

  // Kept out of this header, which most of the core includes.
  struct JpegState;

  void begin(PixelOptions pixels);
  void keep(Image decoded, int orientation, bool has_alpha);
  void open_undecoded(Bytes encoded, Size size, int orientation, bool has_alpha);
  Image decode_window(Rect window, int reduction, Buffer &buffer);
  Image decode_and_convert(Rect window, int reduction, Buffers &buffers);

  const DecodeOptions options_;
  PythonCallbacks &callbacks_;
  // Zero while an image keeps its own.
  int channels_ = 0;
  PixelOptions pixels_;
  Size size_;
  int orientation_ = upright;
  // The file, if windows of it are decoded as they are read.
  Bytes undecoded_;
  SeekPointStore *seek_points_ = nullptr;
  const std::unique_ptr<JpegState> jpeg_;
  PngDecoder png_;
  // The pixels of `held_area_`.
  std::optional<Image> held_;
  Rect held_area_;
  Buffers for_held_, for_window_;
  Buffer composited_, retyped_, turned_, stacked_;
};

} // namespace tonearm
