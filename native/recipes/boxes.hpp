// The two classic ways of drawing a random crop for training.
#pragma once

#include "base/image.hpp"
#include "base/random.hpp"

namespace tonearm {

struct BoxLimits {
  double min_area, max_area, min_aspect, max_aspect;
};

// TensorFlow's sample_distorted_bounding_box, with the whole image as the object.
Rect distorted_box(Size size, BoxLimits limits, double min_covered, Random &random);

// torchvision's RandomResizedCrop.
Rect random_area_box(Size size, BoxLimits limits, Random &random);

} // namespace tonearm
