// Gathers the labels of a shard's records, to be kept with its index.
#pragma once

#include <map>
#include <unordered_map>

#include "records/example.hpp"

namespace tonearm {

// A row is an Example with only those of a record's features that may be labels.
class LabelRows {
public:
  // A feature may be a label if its key is one of `keys`, or in lower case holds one of `words`.
  LabelRows(std::vector<std::string> words, std::vector<std::string> keys)
      : words_(std::move(words)), named_keys_(std::move(keys)) {}

  // A payload that is no Example has no row, nor has any once the rows take too much room.
  void add(Bytes payload);

  // The keys whose values are in every row as they are in its record.
  std::vector<std::string> keys() const;
  std::vector<std::string> distinct_rows() const;
  // For each record that has a row, its place in distinct_rows().
  const std::vector<uint32_t> &row_numbers() const { return row_numbers_; }

private:
  bool may_be_label(std::string_view key) const;
  std::string row_of(Bytes payload);

  const std::vector<std::string> words_, named_keys_;
  std::map<std::string, bool, std::less<>> is_kept_;
  std::unordered_map<std::string, uint32_t> distinct_;
  std::vector<uint32_t> row_numbers_;
  size_t bytes_ = 0;
  Example example_;
  std::vector<Example::Entry> chosen_;
};

} // namespace tonearm
