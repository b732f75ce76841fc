#include <array>

#include "base/cpu.hpp"
#include "kernels/enhance_kernels.hpp"

namespace tonearm {
namespace {

int gray_of(const uint8_t *rgb) {
  return (rgb[0] * gray_from_red + rgb[1] * gray_from_green + rgb[2] * gray_from_blue + 0x8000) >>
         16;
}

void blend_levels(Bytes levels, int base, float factor, uint8_t *out) {
  std::ranges::transform(levels, out, [=](uint8_t level) { return blend(base, level, factor); });
}

uint64_t sum_grays(Bytes rgb) {
  uint64_t total = 0;
  for (size_t i = 0; i < rgb.size(); i += 3)
    total += gray_of(&rgb[i]);
  return total;
}

void saturate(Bytes rgb, float factor, uint8_t *out) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    const int gray = gray_of(&rgb[i]);
    for (size_t c = 0; c < 3; ++c)
      out[i + c] = blend(gray, rgb[i + c], factor);
  }
}

void turn_hue(Bytes rgb, int shift, uint8_t *out) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    const int r = rgb[i], g = rgb[i + 1], b = rgb[i + 2], value = std::max({r, g, b});
    const int chroma = value - std::min({r, g, b}), divisor = std::max(chroma, 1);
    const int sixths = r == value   ? g - b + (g < b ? 6 * chroma : 0)
                       : g == value ? 2 * chroma + b - r
                                    : 4 * chroma + r - g;
    const int hue = 6 * uint8_t(sixths * 85 / (2 * divisor) + shift);
    const int depth = value * (chroma * 255 / std::max(value, 1));
    // How far each channel lies below the brightest, in 255ths of the depth.
    const int shares[] = {510 - std::abs(hue - 765), std::abs(hue - 510) - 255,
                          std::abs(hue - 1020) - 255};
    for (size_t c = 0; c < 3; ++c)
      out[i + c] = uint8_t(value - (depth * std::clamp(shares[c], 0, 255) + 32512) / 65025);
  }
}

void blur_down(const uint8_t *const *middle, std::span<const float> weights, std::span<float> out) {
  weigh(weights, [&](int k) { return middle[k]; }, out.size(), out.data());
}

void blur_across(const float *row, ptrdiff_t step, std::span<const float> weights,
                 std::span<uint8_t> out) {
  std::array<float, 256> sums;
  for (size_t start = 0; start < out.size(); start += sums.size()) {
    const size_t count = std::min(sums.size(), out.size() - start);
    weigh(weights, [&](int k) { return row + start + k * step; }, count, sums.data());
    for (size_t i = 0; i < count; ++i)
      out[start + i] = uint8_t(std::min(sums[i] + 0.5f, 255.0f));
  }
}

// The hue is kept multiplied by the chroma, which saves a division.
void change_hsv(Bytes rgb, HsvChange change, uint8_t *out) {
  for (size_t i = 0; i < rgb.size(); i += 3) {
    const float r = rgb[i], g = rgb[i + 1], b = rgb[i + 2], value = std::max({r, g, b});
    const float chroma = value - std::min({r, g, b}), wheel = 6 * chroma;
    float hue = r == value ? g - b : g == value ? 2 * chroma + (b - r) : 4 * chroma + (r - g);
    hue += change.sixths * chroma;
    hue += hue < 0 ? wheel : hue >= wheel ? -wheel : 0;
    const float top = std::min(value * change.value, 255.0f);
    const float slope =
        top * change.saturation / std::max({value, chroma * change.saturation, 1.0f});
    const float drops[] = {2 * chroma - std::abs(hue - 3 * chroma),
                           std::abs(hue - 2 * chroma) - chroma,
                           std::abs(hue - 4 * chroma) - chroma};
    for (int c = 0; c < 3; ++c)
      out[i + c] = uint8_t(int(top + 0.5f - std::clamp(drops[c], 0.0f, chroma) * slope));
  }
}

} // namespace

const EnhanceKernels portable_enhance_kernels = {blend_levels, sum_grays,   saturate,  turn_hue,
                                                 blur_down,    blur_across, change_hsv};

const EnhanceKernels &enhance_kernels() {
#ifdef __x86_64__
  if (cpu::use_avx2())
    return avx2_enhance_kernels;
#endif
  return portable_enhance_kernels;
}

} // namespace tonearm
