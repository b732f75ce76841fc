// Works back from a recipe's output to the pixels that each step must produce.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

struct Stage {
  Step step;
  // The whole picture that the step is defined on, the part of it that is read, and the part of
  // the step's output that later steps need.
  Size input;
  Rect from, wanted;
};

// Fills `stages`, and returns the part of the source that they need: all of it unless `narrow`.
Rect find_route(std::span<const Step> steps, Size source, bool narrow, std::vector<Stage> &stages);

// The largest of 1, 2, 4 and 8 by which the source can shrink before its first resize has to
// enlarge it. Changes `source` and the steps before that resize to match.
int reduce_source(std::span<Step> steps, Size &source);

} // namespace tonearm
