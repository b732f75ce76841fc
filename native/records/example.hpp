// Reads tf.train.Example by the ordinary protobuf rules, without copying byte strings.
#pragma once

#include <string>
#include <vector>

#include "records/record.hpp"

namespace tonearm {

class Example final : public Record {
public:
  struct Entry {
    std::string_view key;
    Bytes message;
  };

  // Finds the entries. Their values are parsed only when asked for.
  void parse(Bytes payload) { find_entries(payload, 1); }
  // The same for the feature lists of a SequenceExample, whose context reads as an Example.
  void parse_lists(Bytes payload) { find_entries(payload, 2); }
  const std::vector<Entry> &entries() const { return entries_; }

  // Of duplicate keys, the last wins.
  const Feature &get(std::string_view key) override;
  const Feature &get(const Entry &entry);
  std::vector<Feature> steps(const Entry &list) const;

private:
  void find_entries(Bytes payload, uint64_t field);

  std::vector<Entry> entries_;
  Feature feature_;
};

// Builds an Example in the form that TensorFlow writes.
class ExampleBuilder {
public:
  void add(std::string_view key, const Feature &feature);
  std::string finish() const;

private:
  std::string entries_;
};

} // namespace tonearm
