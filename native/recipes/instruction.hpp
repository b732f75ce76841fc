// An op reaches the core as instructions, which draw the steps to take for each sample.
#pragma once

#include <functional>

#include "recipes/steps.hpp"

namespace tonearm {

struct Instruction {
  // Appends the steps for one picture of the given size.
  std::function<void(Size, Random &, Steps &)> draw;
  double probability;
  // Keeps this instruction's random draws apart from those of the others.
  uint64_t stream;
};

// Throws std::invalid_argument if the name is unknown, or the arguments are not those it takes.
Instruction make_instruction(const std::string &name, Arguments::ByName arguments,
                             double probability, uint64_t stream);

// Appends the steps that the instructions take for one sample.
void draw_steps(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                Steps &steps);

} // namespace tonearm
