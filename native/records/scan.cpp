#include "records/scan.hpp"

#include <algorithm>

#include "base/buffer.hpp"
#include "base/limits.hpp"
#include "records/crc32c.hpp"
#include "records/framing.hpp"

namespace tonearm {
namespace {

constexpr size_t block_bytes = 256 << 10;
// Above this, seeking to the next header is cheaper than reading through the payload.
constexpr size_t long_record_bytes = 8 << 10;
constexpr int reads_between_checkpoints = 256;

class Scanner {
public:
  Scanner(const Source &source, bool check_payloads, const std::function<void()> &checkpoint,
          LabelRows *labels)
      : source_(source), size_(source.size()), check_payloads_(check_payloads),
        checkpoint_(checkpoint), labels_(labels) {}

  ShardIndex run() {
    uint64_t at = 0;
    while (at < size_) {
      for (int attempt = 0; source_.is_remote() && !is_sound(at) && source_.refetch(attempt);
           ++attempt)
        held_ = {};
      at = take_record(at);
    }
    index_.offsets.push_back(size_);
    return std::move(index_);
  }

private:
  // Each of the take_ functions returns where the next record starts.
  uint64_t take_record(uint64_t at) {
    const Bytes header = view(at, header_bytes);
    if (header.size() < header_bytes)
      return take_damage(at, "the file ends inside the record's header", size_);
    const auto length = record_length(header);
    if (!length)
      return take_bad_header(at, load<uint64_t>(header.data()));
    if (!fits(at, *length))
      return take_damage(at,
                         "the file ends inside the record, which should hold " +
                             std::to_string(*length) + " bytes",
                         next_header(at + header_bytes));
    const uint64_t end = at + *length + framing_bytes;
    if (*length > limits::record_bytes)
      return take_damage(at, "the record is " + limits::over_record_bytes(), end);
    const bool is_matched = (check_payloads_ || labels_) && payload_matches(at, *length);
    if (check_payloads_ && !is_matched)
      return take_damage(at, "the checksum does not match", end);
    if (labels_ && is_matched)
      labels_->add(view(at + header_bytes, *length));

    read_ahead_ = *length < long_record_bytes ? block_bytes : framing_bytes;
    const Bytes footer = view(end - footer_bytes, footer_bytes);
    if (footer.size() < footer_bytes)
      return take_damage(at, "the file shrank while it was being read", size_);
    index_.offsets.push_back(at);
    index_.checksums.push_back(load<uint32_t>(footer.data()));
    return end;
  }

  uint64_t take_bad_header(uint64_t at, uint64_t claimed_length) {
    if (const auto resumed = take_back_short_record(at))
      return *resumed;
    // Trusting a length that proves right avoids finding frames nested in the payload.
    const bool length_is_right = fits(at, claimed_length) && payload_matches(at, claimed_length);
    return take_damage(at, "the checksum of the record's length does not match",
                       length_is_right ? at + claimed_length + framing_bytes : next_header(at + 1));
  }

  // If the previous record lost bytes, its declared length has carried the scan past good records.
  std::optional<uint64_t> take_back_short_record(uint64_t at) {
    if (index_.offsets.empty() || index_.damage.contains(index_.offsets.size() - 1))
      return std::nullopt;
    const uint64_t previous = index_.offsets.back();
    if (payload_matches(previous, at - previous - framing_bytes))
      return std::nullopt;
    const uint64_t resumed = next_header(previous + header_bytes);
    if (resumed >= at)
      return std::nullopt;
    index_.damage[index_.offsets.size() - 1] = "bytes are missing from the record";
    return resumed;
  }

  uint64_t take_damage(uint64_t at, std::string problem, uint64_t end) {
    index_.damage[index_.offsets.size()] = std::move(problem);
    index_.offsets.push_back(at);
    index_.checksums.push_back(0);
    return end;
  }

  // Leaves the whole frame held, so that what is then taken from it is what was checked.
  bool is_sound(uint64_t at) {
    const auto length = record_length(view(at, header_bytes));
    if (!length || !fits(at, *length) || *length > limits::record_bytes)
      return false;
    return record_length(view(at, *length + framing_bytes)) && payload_matches(at, *length);
  }

  bool fits(uint64_t at, uint64_t length) const {
    return size_ - at >= framing_bytes && length <= size_ - at - framing_bytes;
  }

  bool payload_matches(uint64_t at, uint64_t length) {
    if (length > limits::record_bytes)
      return false;
    const Bytes rest = view(at + header_bytes, length + footer_bytes);
    return rest.size() == length + footer_bytes &&
           masked_crc32c(rest.first(length)) == load<uint32_t>(&rest[length]);
  }

  uint64_t next_header(uint64_t from) {
    read_ahead_ = block_bytes;
    for (uint64_t at = from; at + header_bytes <= size_; ++at) {
      const Bytes header = view(at, header_bytes);
      if (header.size() < header_bytes)
        break;
      if (load<uint64_t>(header.data()) <= limits::record_bytes && record_length(header))
        return at;
    }
    return size_;
  }

  // Valid until the next call, and short only where the file ends.
  Bytes view(uint64_t at, size_t count) {
    if (at < held_from_ || at + count > held_from_ + held_.size()) {
      if (++reads_ % reads_between_checkpoints == 0)
        checkpoint_();
      const size_t wanted = std::min<uint64_t>(std::max(count, read_ahead_), size_ - at);
      held_ = source_.read(at, {buffer_.reserve(wanted), wanted});
      held_from_ = at;
    }
    const Bytes rest = held_.subspan(at - held_from_);
    return rest.first(std::min(count, rest.size()));
  }

  const Source &source_;
  const uint64_t size_;
  const bool check_payloads_;
  const std::function<void()> &checkpoint_;
  LabelRows *const labels_;
  ShardIndex index_;
  Buffer buffer_;
  Bytes held_;
  uint64_t held_from_ = 0, reads_ = 0;
  size_t read_ahead_ = framing_bytes;
};

} // namespace

ShardIndex scan_shard(const Source &source, bool check_payloads,
                      const std::function<void()> &checkpoint, LabelRows *labels) {
  return Scanner(source, check_payloads, checkpoint, labels).run();
}

} // namespace tonearm
