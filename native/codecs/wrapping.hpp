// Images that were wrapped once more before they went into a record.
#pragma once

#include <optional>
#include <vector>

#include "codecs/raw.hpp"

namespace tonearm {

enum class Wrapping { none, base64, tensor };

// Either alphabet, with or without padding and line breaks.
Bytes decode_base64(Bytes text, Buffer &buffer);

// What tf.io.serialize_tensor wrote.
struct Tensor {
  // Nothing for a tensor that holds one string.
  std::optional<Number> number;
  std::vector<int64_t> dimensions;
  Bytes content;
};

Tensor parse_tensor(Bytes message);

} // namespace tonearm
