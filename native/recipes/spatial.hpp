// Steps that move, mix or replace pixels by where they lie. All take bytes or floats.
#pragma once

#include "recipes/steps.hpp"

namespace tonearm {

// In both, `to` has the shape of `from`.
void warp(const Image &from, const step::Warp &warp, const Image &to);
void blur(const Image &from, step::Blur blur, const Image &to, Buffer &scratch);

void erase(const Image &image, const step::Erase &erase);

} // namespace tonearm
