// Draws for the augmentations that follow torchvision and timm.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

// Null if there is none of that name.
Op::Draw find_augmentation(std::string_view name);

} // namespace tonearm
