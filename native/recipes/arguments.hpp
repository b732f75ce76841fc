// The named arguments of an instruction. They are read once, when the plan is built.
#pragma once

#include <cmath>
#include <map>
#include <memory>
#include <numbers>
#include <stdexcept>
#include <variant>
#include <vector>

#include "base/random.hpp"
#include "recipes/channel_values.hpp"
#include "recipes/resizer.hpp"

namespace tonearm {

// How a warp reads between pixels.
enum class Sampling { nearest, bilinear };

struct Interval {
  double low, high;

  double draw(Random &random) const { return random.uniform(low, high); }
  int draw_integer(Random &random) const { return random.integer(int(low), int(high)); }
};

inline double normal(Random &random) {
  const double radius = std::sqrt(-2 * std::log(1 - random.uniform()));
  return radius * std::cos(random.uniform(0, 2 * std::numbers::pi));
}

using KeptNumbers = std::vector<std::shared_ptr<const std::vector<double>>>;

// The op's Python class has already checked the values. Reading an argument removes it, so that
// any that remain are unknown to the instruction.
class Arguments {
public:
  using Value = std::variant<bool, double, std::vector<double>, Method, Sampling>;
  using ByName = std::map<std::string, Value>;

  Arguments(std::string instruction, ByName values)
      : instruction_(std::move(instruction)), values_(std::move(values)) {}

  bool has(const std::string &name) const { return values_.contains(name); }

  template <typename T> T take(const std::string &name) {
    const auto entry = values_.extract(name);
    if (entry.empty())
      throw error(name, "is missing");
    if (!std::holds_alternative<T>(entry.mapped()))
      throw error(name, "has the wrong type");
    return std::get<T>(entry.mapped());
  }

  double number(const std::string &name) { return take<double>(name); }
  int integer(const std::string &name) { return int(number(name)); }
  std::vector<double> numbers(const std::string &name, size_t fewest, size_t most) {
    auto values = take<std::vector<double>>(name);
    if (values.size() < fewest || values.size() > most)
      throw error(name, "has the wrong length");
    return values;
  }
  Interval interval(const std::string &name) {
    const auto ends = numbers(name, 2, 2);
    return {ends[0], ends[1]};
  }
  Size size(const std::string &name) {
    const auto sides = numbers(name, 2, 2);
    return {int(sides[0]), int(sides[1])};
  }
  // One value stands for every channel.
  Fill colour(const std::string &name) { return Fill(kept(numbers(name, 1, max_channels))); }

  // For numbers that steps view. The instruction takes them over.
  std::span<const double> kept(std::vector<double> values) {
    return *kept_.emplace_back(std::make_shared<const std::vector<double>>(std::move(values)));
  }
  const KeptNumbers &all_kept() const { return kept_; }

  void require_all_taken() const {
    if (!values_.empty())
      throw error(values_.begin()->first, "is unknown");
  }

private:
  std::invalid_argument error(const std::string &name, const char *problem) const {
    return std::invalid_argument("the argument " + name + " of " + instruction_ + " " + problem);
  }

  std::string instruction_;
  ByName values_;
  KeptNumbers kept_;
};

} // namespace tonearm
