// An op reaches the core as instructions, which draw the steps to take for each sample.
#pragma once

#include <functional>

#include "recipes/trace.hpp"

namespace tonearm {

struct Instruction {
  // Appends the steps for one image of the given size. The boxes are in its coordinates.
  std::function<void(Size, Random &, Steps &, const DrawInputs &)> draw;
  double probability;
  // Keeps this instruction's random draws apart from those of the others.
  uint64_t stream;
  bool looks_at_boxes = false;
  // Whether it changes the values of a paired image as well.
  bool is_for_pairs = false;
  // What its steps' values for each channel point into.
  KeptNumbers kept_numbers{};
};

// Throws std::invalid_argument if the name is unknown, or the arguments are not those it takes.
Instruction make_instruction(const std::string &name, Arguments::ByName arguments,
                             double probability, uint64_t stream);

// Appends the steps that the instructions take for one sample.
void draw_steps(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                Steps &steps, const DrawInputs &inputs = {});

// The same draws, as steps for a paired image of `pair_size`. Of the steps that change values,
// it takes those that are for pairs if `with_values`, and no others.
Steps draw_steps_for_pair(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                          const DrawInputs &inputs, Size pair_size, bool with_values);

} // namespace tonearm
