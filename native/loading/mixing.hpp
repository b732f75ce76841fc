// MixUp and CutMix, in place. Each image is paired with the one as far from the batch's other end.
#pragma once

#include "base/image.hpp"

namespace tonearm {

// `own` is the share that each image keeps of itself.
void mix_up(uint8_t *images, size_t count, Shape shape, float own);

// Each pair swaps the pixels in `box`. `planar` says that the images are C×H×W.
void cut_mix(uint8_t *images, size_t count, Shape shape, bool planar, Rect box);

} // namespace tonearm
