#include "recipes/instruction.hpp"

#include "recipes/policies.hpp"

namespace tonearm {
namespace {

using Parsers = std::map<std::string_view, Instruction (*)(Arguments &)>;

template <typename T>
concept TakesInputs = requires(const T parsed, Random &random, Steps &steps) {
  parsed.draw(Size(), random, steps, DrawInputs());
};

template <typename T> Instruction parse(Arguments &given) {
  const auto draw = [parsed = T(given)](Size size, Random &random, Steps &steps,
                                        [[maybe_unused]] const DrawInputs &inputs) {
    if constexpr (TakesInputs<T>)
      parsed.draw(size, random, steps, inputs);
    else
      parsed.draw(size, random, steps);
  };
  return {draw, 1, 0, requires { T::looks_at_boxes; }};
}

std::vector<Box> boxes_after(std::span<const Step> steps, Size source, std::span<const Box> boxes) {
  Trace trace;
  trace.begin(source);
  for (const Step &step : steps)
    trace.add(step);
  std::vector<Box> moved;
  for (const MovedBox &one : trace.move(boxes))
    moved.push_back(one.box);
  return moved;
}

// Calls `on_step(instruction, step, input)` for each step as it is drawn.
template <typename OnStep>
void draw_each(std::span<const Instruction> instructions, Size source, uint64_t sample_key,
               Steps &steps, const DrawInputs &inputs, OnStep on_step) {
  Size size = source;
  for (const Instruction &instruction : instructions) {
    Random random(hash_of(sample_key, instruction.stream));
    if (instruction.probability < 1 && random.uniform() >= instruction.probability)
      continue;
    size_t drawn = steps.size();
    if (instruction.looks_at_boxes)
      instruction.draw(size, random, steps,
                       {boxes_after(steps, source, inputs.boxes), inputs.bucket});
    else
      instruction.draw(size, random, steps, {{}, inputs.bucket});
    for (; drawn < steps.size(); ++drawn) {
      on_step(instruction, steps[drawn], size);
      size = size_after(steps[drawn], size);
    }
  }
}

template <typename T> void add_parser(Parsers &parsers) {
  if (!parsers.emplace(T::name, parse<T>).second)
    throw std::logic_error(std::string("two instructions are named ") + T::name);
}

template <typename... Kinds>
void add_parsers(std::type_identity<std::tuple<Kinds...>>, Parsers &parsers) {
  (add_parser<Kinds>(parsers), ...);
}

template <typename... Kinds> Parsers all_parsers(std::type_identity<std::variant<Kinds...>>) {
  Parsers parsers;
  (add_parsers(std::type_identity<typename InstructionsOf<Kinds>::List>(), parsers), ...);
  add_parsers(std::type_identity<PolicyInstructions>(), parsers);
  return parsers;
}

} // namespace

Instruction make_instruction(const std::string &name, Arguments::ByName arguments,
                             double probability, uint64_t stream) {
  static const Parsers parsers = all_parsers(std::type_identity<Step>());
  const auto found = parsers.find(name);
  if (found == parsers.end())
    throw std::invalid_argument("there is no instruction named " + name);
  Arguments given(name, std::move(arguments));
  Instruction made = found->second(given);
  made.probability = probability;
  made.stream = stream;
  made.kept_numbers = given.all_kept();
  given.require_all_taken();
  return made;
}

void draw_steps(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                Steps &steps, const DrawInputs &inputs) {
  draw_each(instructions, size, sample_key, steps, inputs, [](auto &&...) {});
}

Steps draw_steps_for_pair(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                          const DrawInputs &inputs, Size pair_size, bool with_values) {
  PairScale scale{size, pair_size, double(pair_size.height) / size.height,
                  double(pair_size.width) / size.width};
  Steps drawn, steps;
  const auto follow = [&](const Instruction &instruction, const Step &step, Size input) {
    scale.input = input;
    const size_t first = steps.size();
    std::visit(
        [&]<typename T>(const T &known) {
          if constexpr (T::is_geometric)
            known.for_pair(scale, steps);
          else if (instruction.is_for_pairs && with_values)
            steps.push_back(known);
        },
        step);
    for (size_t added = first; added < steps.size(); ++added)
      scale.pair = size_after(steps[added], scale.pair);
    if (const auto *orient = std::get_if<step::Orient>(&step))
      if (turning_of(orient->orientation).transposed)
        std::swap(scale.down, scale.across);
  };
  draw_each(instructions, size, sample_key, drawn, inputs, follow);
  return steps;
}

} // namespace tonearm
