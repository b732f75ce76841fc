#include "recipes/instruction.hpp"

#include "recipes/policies.hpp"

namespace tonearm {
namespace {

using Drawing = decltype(Instruction::draw);
using Parsers = std::map<std::string_view, Drawing (*)(Arguments &)>;

template <typename T> Drawing parse(Arguments &given) {
  return [parsed = T(given)](Size size, Random &random, Steps &steps) {
    parsed.draw(size, random, steps);
  };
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
  Instruction made{found->second(given), probability, stream};
  given.require_all_taken();
  return made;
}

void draw_steps(std::span<const Instruction> instructions, Size size, uint64_t sample_key,
                Steps &steps) {
  for (const Instruction &instruction : instructions) {
    Random random(hash_of(sample_key, instruction.stream));
    if (instruction.probability < 1 && random.uniform() >= instruction.probability)
      continue;
    size_t drawn = steps.size();
    for (instruction.draw(size, random, steps); drawn < steps.size(); ++drawn)
      size = size_after(steps[drawn], size);
  }
}

} // namespace tonearm
