// One TFRecord frame: length, its checksum, payload, its checksum.
#pragma once

#include <optional>
#include <string>

#include "base/bytes.hpp"

namespace tonearm {

constexpr size_t header_bytes = 12, footer_bytes = 4;
constexpr size_t framing_bytes = header_bytes + footer_bytes;

// The payload length that `bytes` begins with, if its checksum matches.
std::optional<uint64_t> record_length(Bytes bytes);

// The payload of exactly one frame. Throws BadRecord unless both checksums match.
Bytes unframe(Bytes frame);

std::string frame(Bytes payload);

} // namespace tonearm
