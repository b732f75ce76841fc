// A Feature that outlives the record's bytes.
#pragma once

#include <memory>
#include <optional>

#include "records/example.hpp"

namespace tonearm {

class FeatureValue {
public:
  struct Values {
    Kind kind = Kind::none;
    std::vector<std::string> strings;
    std::vector<float> floats;
    std::vector<int64_t> ints;
  };

  FeatureValue() = default;
  explicit FeatureValue(const Feature &feature) {
    if (feature.ints.size() == 1) {
      single_int_ = feature.ints[0];
      return;
    }
    Values values{feature.kind, {}, feature.floats, feature.ints};
    for (const Bytes value : feature.strings)
      values.strings.emplace_back(as_text(value));
    others_ = std::make_shared<const Values>(std::move(values));
  }

  // Labels are nearly always this, and then need no memory of their own.
  std::optional<int64_t> single_int() const { return single_int_; }
  Values values() const {
    return single_int_ ? Values{Kind::ints, {}, {}, {*single_int_}} : others_ ? *others_ : Values{};
  }
  size_t bytes() const {
    size_t total = sizeof(FeatureValue);
    if (others_) {
      total += sizeof(Values) + 4 * others_->floats.size() + 8 * others_->ints.size();
      for (const std::string &value : others_->strings)
        total += sizeof value + value.size();
    }
    return total;
  }

private:
  std::optional<int64_t> single_int_;
  std::shared_ptr<const Values> others_;
};

} // namespace tonearm
