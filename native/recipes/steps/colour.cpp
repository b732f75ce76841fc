#include "recipes/steps/colour.hpp"

#include <cmath>

#include "recipes/pixel_values.hpp"

namespace tonearm {
namespace {

void saturate(const Image &rgb, float factor) {
  for_each_run<float>(rgb, [&](std::span<float> run, int) { kernels().saturate(run, factor); });
}

void turn_hue(const Image &rgb, float turn) {
  const float sixths = 6 * (turn - std::floor(turn));
  for_each_run<float>(rgb, [&](std::span<float> run, int) {
    for (size_t i = 0; i < run.size(); i += 3) {
      const float r = run[i], g = run[i + 1], b = run[i + 2];
      const float value = std::max({r, g, b}), chroma = value - std::min({r, g, b});
      if (chroma == 0)
        continue;
      const float hue = value == r   ? (g - b) / chroma
                        : value == g ? 2 + (b - r) / chroma
                                     : 4 + (r - g) / chroma;
      for (int c = 0; c < 3; ++c) {
        float phase = hue + sixths + float(5 - 2 * c);
        phase -= phase >= 12 ? 12.0f : phase >= 6 ? 6.0f : 0.0f;
        run[i + c] = value - chroma * std::clamp(std::min(phase, 4 - phase), 0.0f, 1.0f);
      }
    }
  });
}

void clip(const Image &image, float low, float high) {
  for_each_run<float>(image, [low, high](std::span<float> run, int) {
    for (float &value : run)
      value = std::min(std::max(value, low), high);
  });
}

} // namespace

void step::Saturation::apply(Canvas &canvas, const Regions &) const {
  if (const Image &floats = canvas.own_floats(); canvas.has_colour())
    saturate(floats, factor);
}

void step::Hue::apply(Canvas &canvas, const Regions &) const {
  if (const Image &floats = canvas.own_floats(); canvas.has_colour())
    turn_hue(floats, turn);
}

void step::Clip::apply(Canvas &canvas, const Regions &) const {
  clip(canvas.own_floats(), low, high);
}

} // namespace tonearm
