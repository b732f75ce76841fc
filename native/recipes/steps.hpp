// The list of all steps.
#pragma once

#include "recipes/steps/blur.hpp"
#include "recipes/steps/colour.hpp"
#include "recipes/steps/crop.hpp"
#include "recipes/steps/enhance.hpp"
#include "recipes/steps/erase.hpp"
#include "recipes/steps/mirror.hpp"
#include "recipes/steps/orient.hpp"
#include "recipes/steps/pad.hpp"
#include "recipes/steps/resize.hpp"
#include "recipes/steps/tone_changes.hpp"
#include "recipes/steps/warp.hpp"

namespace tonearm {

template <IsStep... Kinds> using OneStepOf = std::variant<Kinds...>;

using Step = OneStepOf<step::Crop, step::Resize, step::Mirror, step::Affine, step::Contrast,
                       step::Saturation, step::Hue, step::Clip, step::Standardize, step::Orient,
                       step::Enhance, step::Warp, step::Blur, step::Erase, step::Pad, step::Hsv>;
using Steps = std::vector<Step>;
static_assert(std::is_trivially_copyable_v<Step>, "each sample copies its steps several times");

inline Size size_after(const Step &step, Size input) {
  return std::visit([&](const auto &known) { return known.size_after(input); }, step);
}

// Nothing for a step that leaves every pixel where it is.
inline std::optional<Move> move_of(const Step &step, Size input) {
  return std::visit(
      [&]<typename T>(const T &known) -> std::optional<Move> {
        if constexpr (T::is_geometric)
          return known.move(input);
        else
          return std::nullopt;
      },
      step);
}

} // namespace tonearm
