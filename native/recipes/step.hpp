// What every step provides. A step is one change to an image, with nothing left to chance.
#pragma once

#include <concepts>
#include <tuple>

#include "recipes/arguments.hpp"
#include "recipes/canvas.hpp"
#include "recipes/move.hpp"

namespace tonearm {

// The parts of the image on which a step works, for one sample.
struct Regions {
  // The size of the whole image that the step is defined on.
  Size input;
  // The part of the input that is read, and the part of the output that later steps need.
  Rect from, wanted;
};

// What some instructions draw from, besides the image's size.
struct DrawInputs {
  // Of the sample's objects.
  std::span<const Box> boxes{};
  // The size of its batch's bucket.
  Size bucket{};
};

// A step's name and parameters, with which tests repeat it through an oracle.
using Description = std::pair<std::string, std::vector<double>>;

template <typename... Values> Description description(const char *name, Values... values) {
  return {name, {double(values)...}};
}

// A step's file specialises this with `List`, a tuple of the instructions that the file defines.
template <typename T> struct InstructionsOf;

// A step that moves pixels says where they go, so that boxes, masks and points can follow. It also
// has `for_pair(PairScale, steps)`, which appends the same step for an image at another scale.
template <typename T>
concept SaysWhereItMoves = requires(const T step, Size input) {
  { step.move(input) } -> std::same_as<Move>;
};

template <typename T>
concept IsStep = requires(const T step, Size input, Rect wanted, Canvas &canvas, Regions regions) {
  { step.size_after(input) } -> std::same_as<Size>;
  // The part of the input on which `wanted`, a part of the output, depends.
  { step.source_window(input, wanted) } -> std::same_as<Rect>;
  // Whether the step has the same effect on a JPEG that was decoded at a reduced size.
  { step.allows_reduction(input) } -> std::same_as<bool>;
  // The canvas holds `regions.from`, and must be left holding at least `regions.wanted`.
  step.apply(canvas, regions);
  { step.describe() } -> std::same_as<Description>;
  typename InstructionsOf<T>::List;
  requires T::is_geometric == SaysWhereItMoves<T>;
};

inline void require_within_limit(Size size) {
  if (int64_t(size.height) * size.width > limits::image_pixels)
    throw UnsupportedRecord(FailureKind::misfit, "the recipe makes a " + describe(size) +
                                                     " image, " + limits::over_image_pixels());
}

} // namespace tonearm
