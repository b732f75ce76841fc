#include "recipes/steps/erase.hpp"

#include <cmath>

#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

constexpr int noise_bits = 12;

// Evenly spaced quantiles of the normal distribution: a look-up is far cheaper than a draw.
const std::array<float, 1 << noise_bits> &normal_quantiles() {
  static const auto quantiles = [] {
    std::array<float, 1 << noise_bits> table;
    for (size_t i = 0; i < table.size(); ++i) {
      double low = -8, high = 8;
      for (int halving = 0; halving < 24; ++halving) {
        const double middle = (low + high) / 2;
        (std::erfc(-middle / std::sqrt(2.0)) / 2 * table.size() < i + 0.5 ? low : high) = middle;
      }
      table[i] = float(low);
    }
    return table;
  }();
  return quantiles;
}

template <typename T> void erase_as(const Image &box, const step::Erase &erase) {
  Random random(erase.noise.value_or(0));
  const auto &quantiles = normal_quantiles();
  for (int y = 0; y < box.size.height; ++y)
    for (T &value : std::span(box.row<T>(y), box.row_values()))
      if (!erase.noise)
        value = stored<T>(erase.value, 0.5f);
      else if constexpr (std::is_same_v<T, uint8_t>)
        value = uint8_t(random.bits());
      else
        value = quantiles[random.bits() >> (64 - noise_bits)];
}

} // namespace

void step::Erase::apply(Canvas &canvas, const Regions &) const {
  const Image part = canvas.own_pixels().part(box);
  if (part.depth == Depth::uint8)
    erase_as<uint8_t>(part, *this);
  else
    erase_as<float>(part, *this);
}

} // namespace tonearm
