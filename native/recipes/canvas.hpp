// The image as it moves through a recipe's steps.
#pragma once

#include <optional>

#include "recipes/resizer.hpp"
#include "recipes/tone.hpp"

namespace tonearm {

// Crops are views and tone changes are deferred, so most recipes end in a single pass from bytes
// to the batch's floats. The source's pixels are never written to.
class Canvas {
public:
  // `pixels` are the part `area` of the source.
  void begin(const Image &pixels, Rect area);
  // Drops the pixels outside `area`, without copying.
  void narrow_to(Rect area);

  // The pixels without the deferred tone change.
  const Image &pixels() const { return pixels_; }
  // The statistics of pixels().
  const Moments &moments() { return moments_ ? *moments_ : moments_.emplace(measure(pixels_)); }
  // The deferred tone change, to which a step may add.
  Tone &tone() { return tone_ ? *tone_ : tone_.emplace(); }
  const std::optional<Tone> &deferred_tone() const { return tone_; }
  // Applies the deferred tone change, and returns the pixels for reading.
  const Image &toned_pixels();
  // Like toned_pixels(), but the pixels may be changed in place.
  const Image &own_pixels();
  // Like own_pixels(), but bytes become floats.
  const Image &own_floats();
  // Gives up pixels(), which then lie in `exchanged`. The canvas may keep that buffer's old memory.
  Image hand_over(Buffer &exchanged);

  // A buffer for a step's result. It does not hold the current pixels.
  Buffer &spare() { return buffers_[next_buffer_ ^= 1]; }
  // Takes a step's result, which lies in the last spare(), as the current pixels.
  void replace(const Image &pixels);
  // A step that moves pixels says with this which part of its output the canvas now holds.
  void set_area(Rect area) { area_ = area; }
  // Working memory for the length of one step.
  Buffer &scratch() { return scratch_; }
  Resizer &resizer() { return resizer_; }

  void require_gray_or_rgb() const;
  // True for RGB and false for gray. Any other image is refused.
  bool has_colour() const;
  // The shape once the deferred tone change is applied.
  Shape shape() const;
  // `planar` puts each channel's pixels together (C×H×W).
  void write(uint8_t *out, Depth depth, bool planar) { write(out, pixels_.size, depth, planar); }
  // Into the top left corner of an image of the size `padded`, whose other pixels become zero.
  void write(uint8_t *out, Size padded, Depth depth, bool planar);

private:
  void convert(const Image &from, const std::optional<Tone> &tone, const Image &to);
  void convert_padded(const Image &from, const std::optional<Tone> &tone, const Image &to);

  Image pixels_;
  Rect area_;
  bool owned_ = false;
  std::optional<Tone> tone_;
  std::optional<Moments> moments_;
  Resizer resizer_;
  Buffer buffers_[2], plane_, padded_row_, scratch_;
  int next_buffer_ = 0;
};

} // namespace tonearm
