// Puts the images and targets of several records together. The targets are objects or class masks.
#pragma once

#include "targets/movers.hpp"

namespace tonearm {

// In the order of a view's targets.
using Targets = std::vector<MovedTarget>;

struct Sample {
  Image image;
  Targets targets;
};

// A mosaic's tile. Its targets are already at the size of the whole.
struct PlacedTargets {
  Rect area;
  Targets targets;
};

void require_same_form(const Image &first, const Image &second);

// `batch_size` is for the limit on the memory of masks.
Targets tiled(std::vector<PlacedTargets> tiles, size_t batch_size);

// In both of these, the two images have one size. Objects that are gone stay in the list with
// nothing visible, for TargetMover::follow to drop.
void blend(Sample &own, Sample other, double own_share, size_t batch_size);
// The first target is the objects. One without a mask is its whole box.
void paste(Sample &own, Sample other, double fraction, Random &random, size_t batch_size);

} // namespace tonearm
