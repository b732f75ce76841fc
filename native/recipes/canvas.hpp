// The picture as it moves through a recipe's steps.
#pragma once

#include <optional>

#include "recipes/colour.hpp"
#include "recipes/resize.hpp"
#include "recipes/route.hpp"

namespace tonearm {

// Crops are views and tone changes are put off, so most recipes end in a single pass from bytes
// to the batch's floats. The source's pixels are never written to.
class Canvas {
public:
  // `pixels` are the part `area` of the source.
  void begin(const Image &pixels, Rect area);
  void run(const Stage &stage);

  // Applies whatever has been put off.
  const Image &settle();
  // Scratch that does not hold the current pixels.
  Buffer &spare() { return buffers_[next_buffer_ ^= 1]; }

  Shape shape() const;
  // `planar` puts each channel's pixels together (C×H×W).
  void write(uint8_t *out, Depth depth, bool planar);

private:
  void apply(const step::Crop &crop, const Stage &stage);
  void apply(const step::Resize &resize, const Stage &stage);
  void apply(step::Mirror, const Stage &);
  void apply(const step::Affine &affine, const Stage &);
  void apply(step::Contrast contrast, const Stage &);
  void apply(step::Standardize, const Stage &);
  void apply(step::Saturation saturation, const Stage &);
  void apply(step::Hue hue, const Stage &);
  void apply(step::Clip limits, const Stage &);
  void apply(step::Orient orient, const Stage &);
  void apply(step::Enhance change, const Stage &);
  void apply(const step::Warp &change, const Stage &);
  void apply(step::Blur change, const Stage &);
  void apply(const step::Erase &change, const Stage &);

  void narrow_to(Rect area);
  void replace(const Image &pixels);
  Tone &tone() { return tone_ ? *tone_ : tone_.emplace(); }
  const Moments &moments() { return moments_ ? *moments_ : moments_.emplace(measure(pixels_)); }
  const Image &own_floats();
  bool has_colour() const;
  void convert(const Image &from, const std::optional<Tone> &tone, const Image &to);

  Image pixels_;
  Rect area_;
  bool owned_ = false;
  std::optional<Tone> tone_;
  std::optional<Moments> moments_;
  Resizer resizer_;
  Buffer buffers_[2], plane_, scratch_;
  int next_buffer_ = 0;
};

} // namespace tonearm
