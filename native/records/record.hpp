// A record as the loader sees it, whatever container it came from.
#pragma once

#include <string_view>
#include <vector>

#include "base/bytes.hpp"

namespace tonearm {

// The numbers are those of the fields of tf.train.Feature.
enum class Kind : uint8_t { none = 0, bytes = 1, floats = 2, ints = 3 };

struct Feature {
  Kind kind = Kind::none;
  std::vector<Bytes> strings;
  std::vector<float> floats;
  std::vector<int64_t> ints;

  size_t count() const { return strings.size() + floats.size() + ints.size(); }
  void reset(Kind new_kind);
};

class Record {
public:
  // Valid until the next call. A missing key has no kind.
  virtual const Feature &get(std::string_view key) = 0;

protected:
  ~Record() = default;
};

} // namespace tonearm
