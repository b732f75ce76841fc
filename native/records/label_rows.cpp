#include "records/label_rows.hpp"

#include <algorithm>

#include "base/errors.hpp"

namespace tonearm {
namespace {

// A longer string is a mask or an image. A feature has room for a one-hot row of 1,001 floats.
constexpr size_t longest_text = 256, longest_feature = 8 << 10;
// The distinct rows and the keys may take this much, and that much more for each record.
constexpr size_t max_bytes = 8 << 20, max_bytes_a_record = 128;

bool is_short(const Example::Entry &entry, Example &example) {
  const auto is_short_text = [](Bytes text) { return text.size() <= longest_text; };
  return entry.message.size() <= longest_feature &&
         std::ranges::all_of(example.get(entry).strings, is_short_text);
}

} // namespace

void LabelRows::add(Bytes payload) {
  if (bytes_ > max_bytes + max_bytes_a_record * row_numbers_.size())
    return;
  try {
    const auto [row, is_new] = distinct_.try_emplace(row_of(payload), uint32_t(distinct_.size()));
    bytes_ += is_new ? row->first.size() : 0;
    row_numbers_.push_back(row->second);
  } catch (const BadRecord &) {
  }
}

std::string LabelRows::row_of(Bytes payload) {
  example_.parse(payload);
  chosen_.clear();
  for (const Example::Entry &entry : example_.entries()) {
    auto known = is_kept_.find(entry.key);
    if (known == is_kept_.end()) {
      known = is_kept_.emplace(entry.key, may_be_label(entry.key)).first;
      bytes_ += sizeof *known + entry.key.size();
    }
    if ((known->second = known->second && is_short(entry, example_)))
      chosen_.push_back(entry);
  }
  // TensorFlow writes the same features in different orders. Of duplicates, the last still wins.
  std::ranges::stable_sort(chosen_, {}, &Example::Entry::key);
  ExampleBuilder row;
  for (const Example::Entry &entry : chosen_)
    row.add(entry.key, example_.get(entry));
  return row.finish();
}

bool LabelRows::may_be_label(std::string_view key) const {
  std::string lower(key);
  for (char &letter : lower)
    letter = letter >= 'A' && letter <= 'Z' ? char(letter - 'A' + 'a') : letter;
  const auto is_in_key = [&](const std::string &word) { return lower.find(word) != lower.npos; };
  return std::ranges::count(named_keys_, key) || std::ranges::any_of(words_, is_in_key);
}

std::vector<std::string> LabelRows::keys() const {
  std::vector<std::string> kept;
  for (const auto &[key, is_kept] : is_kept_)
    if (is_kept)
      kept.push_back(key);
  return kept;
}

std::vector<std::string> LabelRows::distinct_rows() const {
  std::vector<std::string> rows(distinct_.size());
  for (const auto &[row, number] : distinct_)
    rows[number] = row;
  return rows;
}

} // namespace tonearm
