#include "records/record.hpp"

#include <algorithm>

namespace tonearm {

const Feature &OwnedRecord::get(std::string_view key) {
  static const Feature none;
  const Feature *found = find(key);
  return found ? *found : none;
}

const Feature *OwnedRecord::find(std::string_view key) const {
  const auto found = std::ranges::find(entries_, key, &Entry::key);
  return found == entries_.end() ? nullptr : &found->feature;
}

const Feature &OwnedRecord::add(std::string_view key, const Feature &feature) {
  Entry &entry = entries_.emplace_back(Entry{std::string(key), feature, {}});
  size_t total = 0;
  for (const Bytes text : feature.strings)
    total += text.size();
  uint8_t *out = feature.strings.empty() ? nullptr : entry.strings.reserve(total);
  for (Bytes &text : entry.feature.strings) {
    const Bytes copy(out, text.size());
    out = std::ranges::copy(text, out).out;
    text = copy;
  }
  return entry.feature;
}

std::vector<std::string> OwnedRecord::keys() const {
  std::vector<std::string> keys;
  for (const Entry &entry : entries_)
    keys.push_back(entry.key);
  return keys;
}

size_t OwnedRecord::bytes() const {
  size_t total = 0;
  for (const auto &[key, feature, strings] : entries_)
    total += sizeof(Entry) + key.size() + strings.capacity() + sizeof(Bytes) * feature.count();
  return total;
}

} // namespace tonearm
