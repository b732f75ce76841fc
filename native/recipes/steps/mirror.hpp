// Swaps left and right.
#pragma once

#include "recipes/step.hpp"

namespace tonearm {

namespace step {

template <typename T> void mirror_values(const T *row, int width, int channels, T *out) {
  for (int x = width - 1; x >= 0; --x)
    for (int c = 0; c < channels; ++c)
      *out++ = row[x * channels + c];
}

struct Mirror {
  static constexpr bool is_geometric = true;
  Size size_after(Size input) const { return input; }
  Rect source_window(Size input, Rect wanted) const {
    return {wanted.top, input.width - wanted.right(), wanted.height, wanted.width};
  }
  bool allows_reduction(Size) const { return true; }
  void apply(Canvas &canvas, const Regions &regions) const {
    const Image source = canvas.pixels(), mirrored = Image::in(canvas.spare(), source);
    const auto mirror_bytes = kernels().mirror_bytes;
    const int width = source.size.width;
    for (int y = 0; y < source.size.height; ++y)
      if (source.depth != Depth::uint8)
        mirror_values(source.row<float>(y), width, source.channels, mirrored.row<float>(y));
      else if (source.channels > colour_channels)
        mirror_values(source.row(y), width, source.channels, mirrored.row(y));
      else
        mirror_bytes(source.row(y), width, source.channels, mirrored.row(y));
    canvas.replace(mirrored);
    canvas.set_area(regions.wanted);
  }
  Move move(Size input) const { return Move::by({-1, 0, double(input.width)}, Border::same); }
  void for_pair(const PairScale &, auto &steps) const { steps.push_back(*this); }
  Description describe() const { return description("mirror"); }
};

} // namespace step

namespace instruction {

struct Flip {
  static constexpr auto name = "flip";

  explicit Flip(Arguments &) {}
  void draw(Size, Random &, auto &steps) const { steps.push_back(step::Mirror{}); }
};

} // namespace instruction

template <> struct InstructionsOf<step::Mirror> {
  using List = std::tuple<instruction::Flip>;
};

} // namespace tonearm
