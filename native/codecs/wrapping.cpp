#include "codecs/wrapping.hpp"

#include <array>

#include "records/wire.hpp"

namespace tonearm {
namespace {

constexpr uint8_t ignored = 64, foreign = 65;

constexpr std::array<uint8_t, 256> sextets = [] {
  constexpr std::string_view alphabet =
      "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  std::array<uint8_t, 256> table{};
  table.fill(foreign);
  for (size_t i = 0; i < alphabet.size(); ++i)
    table[uint8_t(alphabet[i])] = uint8_t(i);
  table['-'] = table['+'];
  table['_'] = table['/'];
  table['='] = table['\n'] = table['\r'] = ignored;
  return table;
}();

// The cases are TensorFlow's DataType.
std::optional<Number> number_of(uint64_t data_type) {
  switch (data_type) {
  case 1:
    return Number::float32;
  case 2:
    return Number::float64;
  case 3:
    return Number::int32;
  case 4:
  case 10:
    return Number::uint8;
  case 5:
    return Number::int16;
  case 6:
    return Number::int8;
  case 7:
    return std::nullopt;
  case 9:
    return Number::int64;
  case 17:
    return Number::uint16;
  case 19:
    return Number::float16;
  case 22:
    return Number::uint32;
  default:
    throw BadRecord(FailureKind::schema,
                    "the tensor's type, number " + std::to_string(data_type) + ", is not read");
  }
}

int64_t parse_dimension(Bytes message) {
  int64_t size = 0;
  wire::for_each_field(message, [&](wire::Field field) {
    if (field.is(1, wire::varint))
      size = int64_t(wire::take_varint(field.value));
  });
  return size;
}

} // namespace

Bytes decode_base64(Bytes text, Buffer &buffer) {
  uint8_t *const start = buffer.reserve(text.size()), *out = start;
  uint32_t bits = 0;
  int count = 0;
  for (const uint8_t character : text) {
    const uint8_t sextet = sextets[character];
    if (sextet == foreign)
      throw BadRecord(FailureKind::schema, "the image is not base64, as the others are");
    if (sextet == ignored)
      continue;
    bits = bits << 6 | sextet;
    if ((count += 6) >= 8)
      *out++ = uint8_t(bits >> (count -= 8));
  }
  return {start, out};
}

Tensor parse_tensor(Bytes message) {
  Tensor tensor;
  uint64_t data_type = 0;
  try {
    wire::for_each_field(message, [&](wire::Field field) {
      if (field.is(1, wire::varint))
        data_type = wire::take_varint(field.value);
      else if (field.is(2, wire::delimited))
        wire::for_each_field(field.value, [&](const wire::Field &dimension) {
          if (dimension.is(2, wire::delimited))
            tensor.dimensions.push_back(parse_dimension(dimension.value));
        });
      else if (field.is(4, wire::delimited) || field.is(8, wire::delimited))
        tensor.content = field.value;
    });
  } catch (const BadRecord &) {
    throw BadRecord(FailureKind::schema, "the value is not a serialized tensor, as the others are");
  }
  tensor.number = number_of(data_type);
  return tensor;
}

} // namespace tonearm
