// The shards of every container, and tables of them.
#include <deque>
#include <sys/stat.h>

#include "bindings/hook_callbacks.hpp"
#include "records/reader.hpp"

namespace tonearm {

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

nb::object to_python(const Feature &feature) {
  if (feature.kind == Kind::ints)
    return to_numpy(feature.ints);
  if (feature.kind == Kind::floats)
    return to_numpy(feature.floats);
  nb::list strings;
  for (const Bytes value : feature.strings)
    strings.append(to_python(value));
  return strings;
}

nb::object key_to_python(std::string_view key) {
  const auto text =
      nb::steal(PyUnicode_DecodeUTF8(key.data(), Py_ssize_t(key.size()), "surrogateescape"));
  if (!text.is_valid())
    throw nb::python_error();
  return text;
}

void add_features(const nb::dict &features, OwnedRecord &into) {
  for (const auto [key, values] : features) {
    const auto encoded = nb::cast<nb::bytes>(key.attr("encode")("utf-8", "surrogateescape"));
    into.add(as_text(view(encoded)), to_feature(values));
  }
}

namespace {

// The values, where each string ends if they are text, and where each row ends. Those may be None.
using ColumnArrays = nb::tuple;
using Damage = std::map<uint64_t, std::string>;

template <typename T> std::span<const T> span_of(const Vector<T> &array) {
  return {array.data(), array.size()};
}

// The column reads the arrays where they lie.
Column to_column(const ColumnArrays &arrays, size_t rows) {
  const nb::object values = arrays[0], text_ends = arrays[1], row_ends = arrays[2];
  Column column{.owner = std::make_shared<ColumnArrays>(arrays)};
  if (!text_ends.is_none()) {
    column.kind = Kind::bytes;
    column.text = span_of(nb::cast<Vector<uint8_t>>(values, false));
    column.text_ends = span_of(nb::cast<Vector<uint64_t>>(text_ends, false));
  } else if (Vector<float> floats; nb::try_cast(values, floats, false)) {
    column.kind = Kind::floats;
    column.floats = span_of(floats);
  } else {
    column.kind = Kind::ints;
    column.ints = span_of(nb::cast<Vector<int64_t>>(values, false));
  }
  if (!row_ends.is_none())
    column.row_ends = span_of(nb::cast<Vector<uint64_t>>(row_ends, false));
  column.require_rows(rows);
  return column;
}

// Calls `function(row, key)`, which gives a dict of features, or raises BadRecord.
class PythonSupplier final : public Supplier {
public:
  explicit PythonSupplier(nb::object function) : function_(std::move(function)) {}

  void supply(size_t row, std::string_view key, OwnedRecord &into) const override {
    const WithGil locked;
    const nb::object features = call_python(function_, nb::make_tuple(row, key_to_python(key)));
    add_features(nb::cast<nb::dict>(features), into);
  }

private:
  nb::object function_;
};

Shard tfrecord_shard(const nb::bytes &path, bool is_local, const Vector<uint64_t> &offsets,
                     const Vector<uint32_t> &checksums, Damage damage) {
  if (offsets.size() != checksums.size() + 1 || !std::ranges::is_sorted(span_of(offsets)))
    throw std::invalid_argument("an index needs rising offsets, one more than its checksums");
  return {.path = to_string(path),
          .is_local = is_local,
          .count = checksums.size(),
          .bytes = offsets(checksums.size()),
          .index = {to_vector(offsets), to_vector(checksums), std::move(damage)}};
}

Shard ranges_shard(const nb::bytes &path, bool is_local, const Vector<uint64_t> &starts,
                   const Vector<uint64_t> &stops,
                   std::optional<std::pair<uint64_t, int64_t>> indexed) {
  if (!std::ranges::equal(span_of(starts), span_of(stops), std::less_equal()))
    throw std::invalid_argument("each range needs a start, and a stop that is not before it");
  return {.format = Shard::Format::ranges,
          .path = to_string(path),
          .is_local = is_local,
          .count = starts.size(),
          .bytes = stops.size() ? std::ranges::max(span_of(stops)) : 0,
          .index = {to_vector(starts), {}, {}},
          .stops = to_vector(stops),
          .indexed = indexed ? std::optional(File::Status{indexed->first, indexed->second})
                             : std::nullopt};
}

// Each array is empty, or has a value for each range.
void encode_ranges(Shard &shard, Shard::Encoding encoding, const Vector<uint32_t> &checksums,
                   const Vector<uint32_t> &sizes, const Vector<uint32_t> &skips) {
  using enum Shard::Encoding;
  const auto take = [&](const Vector<uint32_t> &values, bool is_needed) {
    if (values.size() != shard.count && (is_needed || values.size()))
      throw std::invalid_argument("this encoding needs a value for each range");
    return to_vector(values);
  };
  if (shard.format != Shard::Format::ranges)
    throw std::invalid_argument("only ranges have an encoding");
  shard.index.checksums = take(checksums, encoding == zip);
  if (encoding == zip || encoding == snappy)
    shard.sizes = take(sizes, true);
  shard.skips = take(skips, encoding == snappy);
  shard.encoding = encoding;
}

// `expand(extension, json)` gives a dict of features, or raises BadRecord.
void describe_samples(Shard &shard, std::vector<std::string> image_extensions, nb::object expand) {
  shard.image_extensions = std::move(image_extensions);
  shard.expand_json = [expand](std::string_view extension, Bytes json, OwnedRecord &into) {
    const WithGil locked;
    const nb::tuple arguments = nb::make_tuple(key_to_python(extension), tonearm::to_python(json));
    add_features(nb::cast<nb::dict>(call_python(expand, arguments)), into);
  };
}

Shard files_shard(const nb::bytes &root, const ColumnArrays &names, uint64_t bytes,
                  int64_t opened_at) {
  const size_t count = nb::len(nb::object(names[1]));
  return {.format = Shard::Format::files,
          .path = to_string(root),
          .count = count,
          .bytes = bytes,
          .names = to_column(names, count),
          .opened_at = opened_at};
}

void describe_shard(Shard &shard, const nb::bytes &content_key,
                    const std::vector<std::pair<nb::bytes, ColumnArrays>> &columns,
                    nb::object supplier, const std::vector<nb::bytes> &supplied_keys,
                    Damage damage) {
  shard.content_key = to_string(content_key);
  for (const auto &[key, arrays] : columns)
    shard.columns[to_string(key)] = to_column(arrays, shard.count);
  if (!supplier.is_none()) {
    shard.supplier = std::make_shared<PythonSupplier>(std::move(supplier));
    for (const nb::bytes &key : supplied_keys)
      shard.supplied_keys.push_back(to_string(key));
  }
  shard.index.damage = std::move(damage);
}

// -1 for a file that cannot be found.
nb::object file_sizes(const Shard &shard) {
  std::vector<int64_t> sizes;
  {
    const WithoutGil unlocked;
    for (size_t row = 0; row < shard.names.text_ends.size(); ++row) {
      struct stat status;
      const std::string path = shard.path + std::string(as_text(shard.names.string(row)));
      sizes.push_back(::stat(path.c_str(), &status) == 0 ? status.st_size : -1);
    }
  }
  return to_numpy(std::move(sizes));
}

// Every feature but those in `omitted`.
nb::dict features_of(RecordReader &reader, Record *record, bool is_supplied,
                     const std::vector<nb::bytes> &omitted) {
  nb::dict features;
  for (const std::string &key : reader.keys()) {
    const auto is_key = [&](const nb::bytes &other) { return as_text(view(other)) == key; };
    if (std::ranges::any_of(omitted, is_key))
      continue;
    const Feature *feature = nullptr;
    if (is_supplied) {
      const WithoutGil unlocked;
      feature = &record->get(key);
    }
    features[key_to_python(key)] = to_python(feature ? *feature : record->get(key));
  }
  return features;
}

// As many from the start of `numbers` as are cheap to read together, and at least one. A release of
// the GIL for each small record would keep two threads waiting for each other.
nb::list examples(const Table &table, const std::vector<int64_t> &numbers, const Frames *frames,
                  const std::vector<nb::bytes> &omitted) {
  constexpr size_t enough_bytes = 1 << 20;
  const auto is_supplied = [&](size_t place) {
    return bool(table.shard(table.locate(numbers[place]).shard).supplier);
  };
  std::deque<RecordReader> readers;
  std::vector<Record *> records;
  {
    const WithoutGil unlocked;
    for (size_t place = 0, bytes = 0; place < numbers.size() && bytes < enough_bytes; ++place)
      try {
        if (place > 0 && (is_supplied(place) || is_supplied(0)))
          break;
        RecordReader &reader = readers.emplace_back(table, nullptr);
        Record &record = reader.open(numbers[place], frames);
        bytes += reader.payload().size();
        reader.close_file();
        records.push_back(&record);
      } catch (const std::exception &) {
        // A later record fails again when it is the first.
        if (place == 0)
          throw;
        break;
      }
  }
  nb::list all;
  for (size_t place = 0; place < records.size(); ++place)
    try {
      all.append(features_of(readers[place], records[place], is_supplied(place), omitted));
    } catch (const std::exception &) {
      if (place == 0)
        throw;
      break;
    }
  return all;
}

} // namespace

void bind_shards(nb::module_ &module) {
  nb::enum_<Shard::Encoding>(module, "Encoding")
      .value("plain", Shard::Encoding::plain)
      .value("tar", Shard::Encoding::tar)
      .value("zip", Shard::Encoding::zip)
      .value("snappy", Shard::Encoding::snappy);

  nb::class_<Shard>(module, "Shard")
      .def_static("tfrecord", tfrecord_shard)
      .def_static("ranges", ranges_shard, "path"_a, "is_local"_a, "starts"_a, "stops"_a,
                  "indexed"_a.none())
      .def_static("files", files_shard)
      .def_static("supplied",
                  [](size_t count, uint64_t bytes) {
                    return Shard{.format = Shard::Format::supplied, .count = count, .bytes = bytes};
                  })
      // These complete a new shard, before it is put in a table.
      .def("encode", encode_ranges)
      .def("describe_samples", describe_samples)
      .def("describe", describe_shard, "content_key"_a, "columns"_a, "supplier"_a.none(),
           "supplied_keys"_a, "damage"_a)
      .def("file_sizes", file_sizes)
      .def("index",
           [](const Shard &shard) {
             const auto &[offsets, checksums, damage] = shard.index;
             return nb::make_tuple(to_numpy(offsets), to_numpy(checksums), damage);
           })
      .def("range", [](const Shard &shard, size_t position) {
        if (!shard.is_one_file() || position >= shard.count)
          throw std::out_of_range("there is no such range");
        return std::pair(shard.range(position).start, shard.range(position).stop);
      });

  nb::class_<Table>(module, "Table")
      .def(nb::init<std::vector<std::shared_ptr<const Shard>>>())
      .def("has_checksums",
           [](const Table &table, size_t shard) {
             return !table.shard(shard).index.checksums.empty();
           })
      .def("examples", examples, "records"_a, "frames"_a.none(), "omitted"_a);

  // It is used only beside its table, which Python keeps alive.
  nb::class_<ResidentRecords>(module, "ResidentRecords")
      .def_static("within", ResidentRecords::within);
}

} // namespace tonearm
