#include <algorithm>

#include "bindings/common.hpp"
#include "records/compressed.hpp"
#include "records/crc32c.hpp"
#include "records/example.hpp"
#include "records/file.hpp"
#include "records/framing.hpp"
#include "records/scan.hpp"
#include "records/tar.hpp"

namespace tonearm {
namespace {

nb::tuple to_python(ShardIndex index) {
  return nb::make_tuple(to_numpy(std::move(index.offsets)), to_numpy(std::move(index.checksums)),
                        index.damage);
}

// An object with `size`, `is_remote`, `read(offset, count)` and `refetch(attempt)`.
class PythonSource final : public Source {
public:
  explicit PythonSource(nb::handle reader)
      : reader_(reader), size_(nb::cast<uint64_t>(reader.attr("size"))),
        is_remote_(nb::cast<bool>(reader.attr("is_remote"))) {}

  uint64_t size() const override { return size_; }
  bool is_remote() const override { return is_remote_; }
  Bytes read(uint64_t offset, std::span<uint8_t> into) const override {
    const WithGil locked;
    const auto reply = nb::cast<nb::bytes>(reader_.attr("read")(offset, into.size()));
    const size_t size = std::min(reply.size(), into.size());
    std::memcpy(into.data(), reply.data(), size);
    return into.first(size);
  }
  bool refetch(int attempt) const override {
    const WithGil locked;
    return nb::cast<bool>(reader_.attr("refetch")(attempt));
  }

private:
  nb::handle reader_;
  uint64_t size_;
  bool is_remote_;
};

// From a path, or from an object that PythonSource reads.
std::unique_ptr<Source> source_of(nb::handle shard) {
  if (nb::isinstance<nb::bytes>(shard))
    return std::make_unique<File>(to_string(nb::borrow<nb::bytes>(shard)));
  return std::make_unique<PythonSource>(shard);
}

std::function<void()> with_gil(const nb::callable &function) {
  return [&function] {
    const WithGil locked;
    function();
  };
}

nb::tuple scan(nb::handle shard, bool check_payloads, const nb::callable &checkpoint,
               LabelRows *labels) {
  const auto source = source_of(shard);
  ShardIndex index;
  {
    const WithoutGil unlocked;
    index = scan_shard(*source, check_payloads, with_gil(checkpoint), labels);
  }
  return to_python(std::move(index));
}

nb::tuple to_python(Strings strings) {
  return nb::make_tuple(to_numpy(std::move(strings.text)), to_numpy(std::move(strings.ends)));
}

// Names in a tar need not be UTF-8.
nb::dict to_python(const std::map<uint64_t, std::string> &texts) {
  nb::dict by_number;
  for (const auto &[number, text] : texts)
    by_number[nb::int_(number)] = key_to_python(text);
  return by_number;
}

nb::tuple to_python(TarRecords records) {
  return nb::make_tuple(to_python(std::move(records.names)), to_numpy(std::move(records.starts)),
                        to_numpy(std::move(records.stops)), to_numpy(std::move(records.sizes)),
                        to_numpy(std::move(records.checksums)), to_python(records.damage));
}

nb::tuple index_tar(nb::handle tar, std::vector<std::string> image_suffixes,
                    TarOptions::Members members, bool checksums, const nb::callable &checkpoint) {
  const auto source = source_of(tar);
  TarIndex index;
  {
    const WithoutGil unlocked;
    index =
        scan_tar(*source, {std::move(image_suffixes), members, checksums}, with_gil(checkpoint));
  }
  nb::dict extensions;
  for (const auto &[extension, count] : index.extensions)
    extensions[key_to_python(extension)] = count;
  return nb::make_tuple(to_python(std::move(index.samples)), to_python(std::move(index.labels)),
                        to_numpy(std::move(index.imageless)), extensions, index.has_several_images,
                        to_python(std::move(index.members)), to_python(index.links),
                        key_to_python(index.broken));
}

// A start, a stop and a skip for each value, in one flat array.
nb::object find_snappy_ranges(const nb::bytes &page, const Vector<uint32_t> &starts,
                              const Vector<uint32_t> &stops) {
  const std::vector<uint32_t> firsts = to_vector(starts), ends = to_vector(stops);
  if (!std::ranges::equal(firsts, ends, std::less_equal()) || !std::ranges::is_sorted(ends))
    throw std::invalid_argument("the values must be in order");
  std::vector<uint32_t> flat;
  {
    const Bytes content = view(page);
    const WithoutGil unlocked;
    for (const auto [start, stop, skip] : snappy_ranges(content, firsts, ends))
      flat.insert(flat.end(), {start, stop, skip});
  }
  return to_numpy(std::move(flat));
}

nb::dict parse_example(const nb::bytes &payload) {
  Example example;
  example.parse(view(payload));
  nb::dict features;
  for (const Example::Entry &entry : example.entries())
    features[key_to_python(entry.key)] = tonearm::to_python(example.get(entry));
  return features;
}

nb::dict parse_feature_lists(const nb::bytes &payload) {
  Example example;
  example.parse_lists(view(payload));
  nb::dict lists;
  for (const Example::Entry &entry : example.entries()) {
    nb::list steps;
    for (const Feature &step : example.steps(entry))
      steps.append(tonearm::to_python(step));
    lists[key_to_python(entry.key)] = steps;
  }
  return lists;
}

nb::bytes build_example(const std::vector<std::pair<nb::bytes, nb::object>> &features) {
  ExampleBuilder builder;
  for (const auto &[key, values] : features)
    builder.add(as_text(view(key)), to_feature(values));
  return tonearm::to_python(as_bytes(builder.finish()));
}

std::vector<std::string> to_strings(const std::vector<nb::bytes> &values) {
  std::vector<std::string> strings;
  for (const nb::bytes &value : values)
    strings.emplace_back(as_text(view(value)));
  return strings;
}

nb::list to_python(const std::vector<std::string> &strings) {
  nb::list values;
  for (const std::string &value : strings)
    values.append(tonearm::to_python(as_bytes(value)));
  return values;
}

void bind_label_rows(nb::module_ &module) {
  nb::class_<LabelRows>(module, "LabelRows")
      .def("__init__",
           [](LabelRows *self, const std::vector<nb::bytes> &words,
              const std::vector<nb::bytes> &keys) {
             new (self) LabelRows(to_strings(words), to_strings(keys));
           })
      .def("add_frame",
           [](LabelRows &rows, const nb::bytes &frame) {
             if (frame.size() >= framing_bytes)
               rows.add(view(frame).subspan(header_bytes, frame.size() - framing_bytes));
           })
      .def("keys", [](const LabelRows &rows) { return to_python(rows.keys()); })
      .def("distinct_rows", [](const LabelRows &rows) { return to_python(rows.distinct_rows()); })
      .def("row_numbers", [](const LabelRows &rows) { return to_numpy(rows.row_numbers()); });
}

} // namespace

void bind_records(nb::module_ &module) {
  module.def("crc32c", [](const nb::bytes &bytes) { return crc32c(view(bytes)); });
  module.def("record_length", [](const nb::bytes &header) { return record_length(view(header)); });
  module.def("unframe",
             [](const nb::bytes &whole) { return tonearm::to_python(unframe(view(whole))); });
  module.def("frame", [](const nb::bytes &payload) {
    return tonearm::to_python(as_bytes(frame(view(payload))));
  });
  module.def("scan", scan, "shard"_a, "check_payloads"_a, "checkpoint"_a, "labels"_a = nb::none());
  nb::enum_<TarOptions::Members>(module, "TarMembers")
      .value("none", TarOptions::Members::none)
      .value("unless_labelled", TarOptions::Members::unless_labelled)
      .value("all", TarOptions::Members::all);
  module.def("scan_tar", index_tar);
  module.def("snappy_ranges", find_snappy_ranges);
  module.def("parse_example", parse_example);
  module.def("parse_feature_lists", parse_feature_lists);
  module.def("build_example", build_example);
  bind_label_rows(module);
}

} // namespace tonearm
