#include "loading/mixing.hpp"

#include "base/halves.hpp"

namespace tonearm {
namespace {

template <typename T> void mix_as(uint8_t *first, uint8_t *second, size_t values, float own) {
  T *__restrict a = reinterpret_cast<T *>(first), *__restrict b = reinterpret_cast<T *>(second);
  const auto mixed = [own](T mine, T other) {
    const float value = own * float(mine) + (1 - own) * float(other);
    if constexpr (std::is_same_v<T, uint8_t>)
      return nearest_level(value);
    else
      return T(value);
  };
  for (size_t i = 0; i < values; ++i) {
    const T was = a[i];
    a[i] = mixed(was, b[i]);
    b[i] = mixed(b[i], was);
  }
}

} // namespace

void mix_up(uint8_t *images, size_t count, Shape shape, float own) {
  // In the order of Depth.
  constexpr decltype(&mix_as<float>) mixers[] = {mix_as<uint8_t>, mix_as<float>, mix_as<Half>,
                                                 mix_as<BrainHalf>};
  for (size_t i = 0; i < count / 2; ++i)
    mixers[int(shape.depth)](images + i * shape.bytes(), images + (count - 1 - i) * shape.bytes(),
                             shape.row_values() * shape.size.height, own);
}

void cut_mix(uint8_t *images, size_t count, Shape shape, bool planar, Rect box) {
  const Shape layer = planar ? Shape{shape.size, 1, shape.depth} : shape;
  for (size_t i = 0; i < count / 2; ++i)
    for (size_t at = 0; at < shape.bytes(); at += layer.bytes()) {
      const Image a = Image::packed(layer, images + i * shape.bytes() + at).part(box);
      const Image b = Image::packed(layer, images + (count - 1 - i) * shape.bytes() + at).part(box);
      for (int y = 0; y < box.height; ++y)
        std::swap_ranges(a.row(y), a.row(y) + a.row_bytes(), b.row(y));
    }
}

} // namespace tonearm
