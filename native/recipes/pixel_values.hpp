// Helpers for the steps that read and write pixel values.
#pragma once

#include "base/image.hpp"

namespace tonearm {

// Visits the values row by row. Packed rows go as one run, which matters for small images.
template <typename T, typename Visit> void for_each_run(const Image &image, Visit visit) {
  if (image.is_packed())
    return visit(std::span(image.row<T>(0), image.row_values() * image.size.height), 0);
  for (int y = 0; y < image.size.height; ++y)
    visit(std::span(image.row<T>(y), image.row_values()), y);
}

// The value as a pixel of type T holds it. A byte is clamped and truncated after adding `rounding`.
template <typename T> T stored(float value, float rounding) {
  if constexpr (std::is_same_v<T, uint8_t>)
    return uint8_t(std::clamp(value + rounding, 0.0f, 255.0f));
  else
    return value;
}

} // namespace tonearm
