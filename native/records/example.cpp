#include "records/example.hpp"

#include "records/wire.hpp"

namespace tonearm {
namespace {

template <typename Visit> void for_each_message(Bytes parent, uint64_t number, Visit visit) {
  wire::for_each_field(parent, [&](const wire::Field &field) {
    if (field.is(number, wire::delimited))
      visit(field.value);
  });
}

void append_floats(Bytes run, std::vector<float> &floats) {
  if (run.size() % sizeof(float) != 0)
    wire::malformed();
  const size_t before = floats.size();
  floats.resize(before + run.size() / sizeof(float));
  if (!run.empty())
    std::memcpy(&floats[before], run.data(), run.size());
}

void append_list(Bytes list, Feature &feature) {
  wire::for_each_field(list, [&](wire::Field field) {
    const bool packed = field.is(1, wire::delimited);
    if (feature.kind == Kind::bytes && packed)
      feature.strings.push_back(field.value);
    else if (feature.kind == Kind::floats && (packed || field.is(1, wire::fixed32)))
      append_floats(field.value, feature.floats);
    else if (feature.kind == Kind::ints && (packed || field.is(1, wire::varint)))
      while (!field.value.empty())
        feature.ints.push_back(int64_t(wire::take_varint(field.value)));
  });
}

// The lists are a oneof: the same kind again extends it, and another kind replaces it.
void merge_feature(Bytes message, Feature &feature) {
  wire::for_each_field(message, [&](const wire::Field &field) {
    if (field.type != wire::delimited || field.number > uint64_t(Kind::ints))
      return;
    if (feature.kind != Kind(field.number))
      feature.reset(Kind(field.number));
    append_list(field.value, feature);
  });
}

void put_varint(std::string &out, uint64_t value) {
  for (; value >= 0x80; value >>= 7)
    out += char(value | 0x80);
  out += char(value);
}

void put_delimited(std::string &out, int number, std::string_view value) {
  put_varint(out, number << 3 | wire::delimited);
  put_varint(out, value.size());
  out += value;
}

std::string serialize_list(const Feature &feature) {
  std::string list, run;
  for (const Bytes value : feature.strings)
    put_delimited(list, 1, as_text(value));
  for (const int64_t value : feature.ints)
    put_varint(run, uint64_t(value));
  if (!feature.floats.empty())
    run.assign(reinterpret_cast<const char *>(feature.floats.data()),
               feature.floats.size() * sizeof(float));
  if (!run.empty())
    put_delimited(list, 1, run);
  return list;
}

} // namespace

void Example::find_entries(Bytes payload, uint64_t field) {
  entries_.clear();
  for_each_message(payload, field, [&](Bytes features) {
    for_each_message(features, 1, [&](Bytes message) {
      Entry entry{{}, message};
      for_each_message(message, 1, [&](Bytes key) { entry.key = as_text(key); });
      entries_.push_back(entry);
    });
  });
}

const Feature &Example::get(std::string_view key) {
  for (auto entry = entries_.rbegin(); entry != entries_.rend(); ++entry)
    if (entry->key == key)
      return get(*entry);
  feature_.reset(Kind::none);
  return feature_;
}

const Feature &Example::get(const Entry &entry) {
  feature_.reset(Kind::none);
  for_each_message(entry.message, 2, [&](Bytes value) { merge_feature(value, feature_); });
  return feature_;
}

std::vector<Feature> Example::steps(const Entry &list) const {
  std::vector<Feature> features;
  for_each_message(list.message, 2, [&](Bytes value) {
    for_each_message(value, 1, [&](Bytes step) { merge_feature(step, features.emplace_back()); });
  });
  return features;
}

void ExampleBuilder::add(std::string_view key, const Feature &feature) {
  std::string value, entry;
  if (feature.kind != Kind::none)
    put_delimited(value, int(feature.kind), serialize_list(feature));
  put_delimited(entry, 1, key);
  put_delimited(entry, 2, value);
  put_delimited(entries_, 1, entry);
}

std::string ExampleBuilder::finish() const {
  std::string example;
  put_delimited(example, 1, entries_);
  return example;
}

} // namespace tonearm
