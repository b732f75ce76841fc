// Where records keep their images, and in what form.
#include "loading/layout.hpp"
#include "bindings/common.hpp"

namespace tonearm {
namespace {

using ExtentTuple = std::tuple<nb::bytes, size_t, int64_t>;

// An image file, or raw pixels with their type, order, height, width and channels. It throws what
// loading would, short of decoding.
nb::object stored_image(const Layout &layout, const nb::dict &features) {
  OwnedRecord record;
  Buffer scratch;
  add_features(features, record);
  const StoredImage stored = find_image(layout, record, scratch);
  if (const auto *file = std::get_if<Bytes>(&stored))
    return to_python(*file);
  const auto &[bytes, format, size, channels] = std::get<RawImage>(stored);
  return nb::make_tuple(to_python(bytes), format.number, size.height, size.width, channels);
}

// The worker sizes a stack by its count, and then writes each feature's bands into it.
void require_filled_stack(const Layout &layout) {
  int bands = 0;
  for (const Layout &feature : layout.stack) {
    if (feature.band_count < 1)
      throw std::invalid_argument("each feature of a stack needs a band count");
    bands += feature.band_count;
  }
  if (!layout.stack.empty() && (bands != layout.band_count || bands > max_channels))
    throw std::invalid_argument("a stack's band count must be that of its features");
}

} // namespace

void bind_layout(nb::module_ &module) {
  using Colour = std::optional<std::array<float, 3>>;
  nb::class_<PixelOptions>(module, "PixelOptions")
      .def(nb::init<bool, bool, bool, bool, Colour, float, float, float, bool>(), "every_band"_a,
           "every_bit"_a, "may_drop_bands"_a, "upright"_a, "background"_a.none(), "black"_a,
           "white"_a, "narrowing"_a, "has_integers"_a);

  nb::class_<Layout>(module, "Layout")
      .def(
          "__init__",
          [](Layout *self, const nb::bytes &image_key, const nb::bytes &format_key,
             const nb::bytes &dtype_key, bool raw, Number number, PixelOrder order, bool has_alpha,
             const std::array<ExtentTuple, 3> &extents, Wrapping wrapping, PixelOptions pixels,
             int band_count, std::vector<Layout> stack) {
            Layout layout{to_string(image_key),
                          to_string(format_key),
                          raw,
                          {number, order, has_alpha},
                          {},
                          wrapping,
                          to_string(dtype_key),
                          pixels,
                          band_count,
                          std::move(stack)};
            require_filled_stack(layout);
            for (size_t i = 0; i < extents.size(); ++i) {
              const auto &[key, position, fixed] = extents[i];
              layout.extents[i] = {to_string(key), position, fixed};
            }
            new (self) Layout(std::move(layout));
          },
          "image_key"_a, "format_key"_a, "dtype_key"_a, "raw"_a, "number"_a, "order"_a,
          "has_alpha"_a, "extents"_a, "wrapping"_a, "pixels"_a, "band_count"_a, "stack"_a)
      .def("stored_image", stored_image);
}

} // namespace tonearm
