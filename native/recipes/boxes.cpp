#include "recipes/boxes.hpp"

#include <cmath>
#include <optional>

namespace tonearm {
namespace {

// Extreme aspect limits can ask for a side that no int holds, which no image fits either.
int nearest(double value) { return int(std::min(std::nearbyint(value), 0x1p30)); }

// The height is uniform, so small boxes are likelier than under a uniform area.
std::optional<Size> try_distorted_size(Size size, BoxLimits limits, Random &random) {
  const double whole = double(size.height) * size.width;
  const double least = limits.min_area * whole, most = limits.max_area * whole;
  const double aspect = random.uniform(limits.min_aspect, limits.max_aspect);
  const auto width_at = [&](int height) { return nearest(height * aspect); };
  const auto area_at = [&](int height) { return double(height) * width_at(height); };

  int tallest = nearest(std::sqrt(most / aspect));
  if (width_at(tallest) > size.width) {
    tallest = nearest(std::floor((size.width + 0.5 - 1e-7) / aspect));
    tallest -= width_at(tallest) > size.width;
  }
  tallest = std::min(tallest, size.height);
  int height = random.integer(std::min(nearest(std::sqrt(least / aspect)), tallest), tallest);
  height += area_at(height) < least;
  height -= area_at(height) > most;

  const int width = width_at(height);
  const bool fits = height > 0 && width > 0 && height <= size.height && width <= size.width;
  if (!fits || area_at(height) < least || area_at(height) > most)
    return std::nullopt;
  return Size{height, width};
}

} // namespace

Rect distorted_box(Size size, BoxLimits limits, double min_covered, Random &random) {
  for (int attempt = 0; attempt < 100; ++attempt) {
    const auto box = try_distorted_size(size, limits, random);
    if (!box || double(box->height) * box->width < min_covered * size.height * size.width)
      continue;
    // TensorFlow never draws the last offset.
    const int top = random.integer(0, std::max(size.height - box->height - 1, 0));
    const int left = random.integer(0, std::max(size.width - box->width - 1, 0));
    return {top, left, box->height, box->width};
  }
  return Rect::whole(size);
}

Rect random_area_box(Size size, BoxLimits limits, Random &random) {
  for (int attempt = 0; attempt < 10; ++attempt) {
    const double area = random.uniform(limits.min_area, limits.max_area) * size.height * size.width;
    const double aspect =
        std::exp(random.uniform(std::log(limits.min_aspect), std::log(limits.max_aspect)));
    const int height = nearest(std::sqrt(area / aspect)), width = nearest(std::sqrt(area * aspect));
    if (height > 0 && width > 0 && height <= size.height && width <= size.width) {
      const int top = random.integer(0, size.height - height);
      return {top, random.integer(0, size.width - width), height, width};
    }
  }
  // Nothing fitted, so take the largest central box whose aspect is allowed.
  const int height = std::clamp(nearest(size.width / limits.min_aspect), 1, size.height);
  const int width = std::clamp(nearest(size.height * limits.max_aspect), 1, size.width);
  return {(size.height - height) / 2, (size.width - width) / 2, height, width};
}

} // namespace tonearm
