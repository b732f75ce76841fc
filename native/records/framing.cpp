#include "records/framing.hpp"

#include "base/errors.hpp"
#include "records/crc32c.hpp"

namespace tonearm {
namespace {

template <typename T> void append(std::string &out, T value) {
  out.append(reinterpret_cast<const char *>(&value), sizeof value);
}

} // namespace

std::optional<uint64_t> record_length(Bytes bytes) {
  if (bytes.size() < header_bytes || masked_crc32c(bytes.first(8)) != load<uint32_t>(&bytes[8]))
    return std::nullopt;
  return load<uint64_t>(bytes.data());
}

Bytes unframe(Bytes frame) {
  const auto length = record_length(frame);
  if (!length)
    throw BadRecord(FailureKind::framing, "the checksum of the record's length does not match");
  if (frame.size() < framing_bytes || *length != frame.size() - framing_bytes)
    throw BadRecord(FailureKind::shard_changed, "the file has changed since it was opened");
  const Bytes payload = frame.subspan(header_bytes, *length);
  if (masked_crc32c(payload) != load<uint32_t>(frame.last(footer_bytes).data()))
    throw BadRecord(FailureKind::checksum, "the checksum does not match");
  return payload;
}

std::string frame(Bytes payload) {
  std::string out;
  out.reserve(payload.size() + framing_bytes);
  append(out, uint64_t(payload.size()));
  append(out, masked_crc32c(as_bytes(out)));
  out += as_text(payload);
  append(out, masked_crc32c(payload));
  return out;
}

} // namespace tonearm
