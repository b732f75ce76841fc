#include "bindings/common.hpp"
#include "records/crc32c.hpp"
#include "records/example.hpp"
#include "records/framing.hpp"
#include "records/reader.hpp"

namespace tonearm {
namespace {

using Damage = std::map<uint64_t, std::string>;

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

nb::tuple scan(nb::handle shard, bool check_payloads, const nb::callable &checkpoint,
               LabelRows *labels) {
  std::unique_ptr<Source> source;
  if (nb::isinstance<nb::bytes>(shard))
    source = std::make_unique<File>(std::string(as_text(view(nb::borrow<nb::bytes>(shard)))));
  else
    source = std::make_unique<PythonSource>(shard);
  ShardIndex index;
  {
    const WithoutGil unlocked;
    index = scan_shard(
        *source, check_payloads,
        [&] {
          const WithGil locked;
          checkpoint();
        },
        labels);
  }
  return to_python(std::move(index));
}

nb::object to_python(const Feature &feature) {
  if (feature.kind == Kind::ints)
    return to_numpy(feature.ints);
  if (feature.kind == Kind::floats)
    return to_numpy(feature.floats);
  nb::list strings;
  for (const Bytes value : feature.strings)
    strings.append(tonearm::to_python(value));
  return strings;
}

nb::object key_of(const Example::Entry &entry) {
  const auto key = nb::steal(
      PyUnicode_DecodeUTF8(entry.key.data(), Py_ssize_t(entry.key.size()), "surrogateescape"));
  if (!key.is_valid())
    throw nb::python_error();
  return key;
}

nb::dict parse_example(const nb::bytes &payload) {
  Example example;
  example.parse(view(payload));
  nb::dict features;
  for (const Example::Entry &entry : example.entries())
    features[key_of(entry)] = to_python(example.get(entry));
  return features;
}

nb::dict parse_feature_lists(const nb::bytes &payload) {
  Example example;
  example.parse_lists(view(payload));
  nb::dict lists;
  for (const Example::Entry &entry : example.entries()) {
    nb::list steps;
    for (const Feature &step : example.steps(entry))
      steps.append(to_python(step));
    lists[key_of(entry)] = steps;
  }
  return lists;
}

Feature to_feature(nb::handle values) {
  Feature feature;
  if (nb::isinstance<nb::bytes>(values)) {
    feature = {Kind::bytes, {view(nb::borrow<nb::bytes>(values))}, {}, {}};
  } else if (nb::isinstance<nb::int_>(values)) {
    feature = {Kind::ints, {}, {}, {nb::cast<int64_t>(values)}};
  } else if (nb::isinstance<nb::list>(values)) {
    for (const nb::handle value : values)
      feature.strings.push_back(view(nb::cast<nb::bytes>(value)));
    feature.kind = feature.strings.empty() ? Kind::none : Kind::bytes;
  } else if (Vector<float> floats; nb::try_cast(values, floats, false)) {
    feature = {Kind::floats, {}, to_vector(floats), {}};
  } else {
    feature = {Kind::ints, {}, {}, to_vector(nb::cast<Vector<int64_t>>(values, false))};
  }
  return feature;
}

nb::bytes build_example(const std::vector<std::pair<nb::bytes, nb::object>> &features) {
  ExampleBuilder builder;
  for (const auto &[key, values] : features)
    builder.add(as_text(view(key)), to_feature(values));
  return tonearm::to_python(as_bytes(builder.finish()));
}

void bind_table(nb::module_ &module) {
  nb::class_<Table>(module, "Table")
      .def(nb::init<>())
      .def("add",
           [](Table &table, const nb::bytes &path, bool is_local, const Vector<uint64_t> &offsets,
              const Vector<uint32_t> &checksums, Damage damage) {
             table.add(std::string(as_text(view(path))), is_local,
                       {to_vector(offsets), to_vector(checksums), std::move(damage)});
           })
      .def("__len__", &Table::size)
      .def("index", [](const Table &table,
                       size_t shard) { return to_python(table.shards().at(shard).index); })
      .def("locate",
           [](const Table &table, int64_t record) {
             const auto [shard, position] = table.locate(record);
             const auto &offsets = table.shards()[shard].index.offsets;
             return std::tuple(shard, position, offsets[position], offsets[position + 1]);
           })
      .def("read", [](const Table &table, int64_t record) {
        RecordReader reader(table, nullptr);
        Bytes payload;
        {
          const WithoutGil unlocked;
          payload = reader.read(record);
        }
        return tonearm::to_python(payload);
      });
  // It is used only beside its table, which Python keeps alive.
  nb::class_<ResidentRecords>(module, "ResidentRecords")
      .def_static("within", ResidentRecords::within);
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
  module.def("stated_length", [](const nb::bytes &header) { return stated_length(view(header)); });
  module.def("unframe",
             [](const nb::bytes &whole) { return tonearm::to_python(unframe(view(whole))); });
  module.def("frame", [](const nb::bytes &payload) {
    return tonearm::to_python(as_bytes(frame(view(payload))));
  });
  module.def("scan", scan, "shard"_a, "check_payloads"_a, "checkpoint"_a, "labels"_a = nb::none());
  module.def("parse_example", parse_example);
  module.def("parse_feature_lists", parse_feature_lists);
  module.def("build_example", build_example);
  bind_table(module);
  bind_label_rows(module);
}

} // namespace tonearm
