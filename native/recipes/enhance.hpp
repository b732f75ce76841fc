// Pillow's adjustments of bytes, which are what torchvision's and timm's augmentations use.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

// Whether a pixel's result depends on more than that pixel.
bool needs_whole(step::Enhance::Kind kind);

// `from` holds gray or RGB bytes, and `to` has the same shape.
void enhance(const Image &from, step::Enhance change, const Image &to);

} // namespace tonearm
