// Works back from a recipe's output to the pixels that each step must produce.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

struct Stage {
  Step step;
  Regions regions;

  void run(Canvas &canvas) const;
};

// Fills `stages`, and returns the part of the source that they need: all of it unless `narrow`.
Rect find_route(std::span<const Step> steps, Size source, bool narrow, std::vector<Stage> &stages);

// The largest of 1, 2, 4 and 8 by which the source can shrink before its first resize has to
// enlarge it. Changes `source` and the steps before that resize to match.
int reduce_source(std::span<Step> steps, Size &source);

} // namespace tonearm
