// Conversions that all the bindings share.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "base/bytes.hpp"
#include "bindings/gil.hpp"
#include "records/record.hpp"

namespace tonearm {

namespace nb = nanobind;
using namespace nb::literals;

template <typename T> using Vector = nb::ndarray<const T, nb::ndim<1>, nb::c_contig>;

template <typename T> std::vector<T> to_vector(const Vector<T> &array) {
  return {array.data(), array.data() + array.size()};
}

inline Bytes view(const nb::bytes &bytes) {
  return {static_cast<const uint8_t *>(bytes.data()), bytes.size()};
}

inline std::string to_string(const nb::bytes &bytes) { return std::string(as_text(view(bytes))); }

inline nb::bytes to_python(Bytes bytes) { return nb::bytes(bytes.data(), bytes.size()); }

template <typename T> nb::capsule owner_of(std::unique_ptr<T> value) {
  nb::capsule owner(value.get(), [](void *held) noexcept { delete static_cast<T *>(held); });
  (void)value.release();
  return owner;
}

template <typename T> nb::object to_numpy(std::vector<T> values) {
  // NumPy needs an address even for no values.
  values.reserve(1);
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  T *data = held->data();
  const size_t size = held->size();
  return nb::cast(nb::ndarray<nb::numpy, T>(data, {size}, owner_of(std::move(held))));
}

// From bytes, an int, a list of bytes, or an array of int64 or float32. It points into `values`.
Feature to_feature(nb::handle values);
nb::object to_python(const Feature &feature);
// Keys need not be UTF-8.
nb::object key_to_python(std::string_view key);
void add_features(const nb::dict &features, OwnedRecord &into);

void bind_shards(nb::module_ &module);
void bind_enums(nb::module_ &module);
void bind_records(nb::module_ &module);
void bind_fetching(nb::module_ &module);
void bind_recipes(nb::module_ &module);
void bind_order(nb::module_ &module);
void bind_batch(nb::module_ &module);
void bind_targets(nb::module_ &module);
void bind_layout(nb::module_ &module);
void bind_loading(nb::module_ &module);
void bind_packing(nb::module_ &module);

} // namespace tonearm
