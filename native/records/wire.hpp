// The Protocol Buffers wire format, with every length checked against its buffer.
#pragma once

#include "base/bytes.hpp"
#include "base/errors.hpp"

namespace tonearm::wire {

enum Type { varint = 0, fixed64 = 1, delimited = 2, group_start = 3, group_end = 4, fixed32 = 5 };

[[noreturn]] inline void malformed() {
  throw BadRecord(FailureKind::not_an_example, "the payload is not a well-formed tf.train.Example");
}

inline uint64_t take_varint(Bytes &rest) {
  uint64_t value = 0;
  for (size_t i = 0; i < 10 && i < rest.size(); ++i) {
    value |= uint64_t(rest[i] & 0x7F) << 7 * i;
    if (rest[i] < 0x80) {
      rest = rest.subspan(i + 1);
      return value;
    }
  }
  malformed();
}

inline Bytes take_bytes(Bytes &rest, uint64_t count) {
  if (count > rest.size())
    malformed();
  const Bytes taken = rest.first(count);
  rest = rest.subspan(count);
  return taken;
}

struct Field {
  uint64_t number;
  Type type;
  // The value's own bytes, whatever its type: one unpacked number reads as a packed run of one.
  Bytes value;

  bool is(uint64_t wanted_number, Type wanted_type) const {
    return number == wanted_number && type == wanted_type;
  }
};

inline Field take_field(Bytes &rest) {
  const uint64_t tag = take_varint(rest);
  Field field{tag >> 3, Type(tag & 7), {}};
  if (field.number == 0 || tag > UINT32_MAX)
    malformed();
  const Bytes before = rest;
  switch (tag & 7) {
  case varint:
    take_varint(rest);
    field.value = before.first(before.size() - rest.size());
    break;
  case fixed64:
  case fixed32:
    field.value = take_bytes(rest, field.type == fixed64 ? 8 : 4);
    break;
  case delimited: {
    const uint64_t length = take_varint(rest);
    field.value = take_bytes(rest, length);
    break;
  }
  case group_start:
  case group_end:
    break;
  default:
    malformed();
  }
  return field;
}

// Groups are obsolete, so whatever lies inside one is unknown and is passed over.
template <typename Visit> void for_each_field(Bytes message, Visit visit) {
  int64_t depth = 0;
  while (!message.empty()) {
    const Field field = take_field(message);
    if (field.type == group_start)
      ++depth;
    else if (field.type == group_end && --depth < 0)
      malformed();
    else if (field.type != group_end && depth == 0)
      visit(field);
  }
  if (depth != 0)
    malformed();
}

} // namespace tonearm::wire
