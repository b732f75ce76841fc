// Where records keep their images, and in what form.
#include "loading/layout.hpp"
#include "bindings/common.hpp"
#include "records/example.hpp"

namespace tonearm {
namespace {

using ExtentTuple = std::tuple<nb::bytes, size_t, int64_t>;

// Whether it is an image file. Throws what loading would, short of decoding.
bool holds_file(const Layout &layout, const nb::bytes &payload) {
  Example example;
  Buffer scratch;
  example.parse(view(payload));
  return std::holds_alternative<Bytes>(find_image(layout, example, scratch));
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
  using Advice = std::optional<std::string>;
  nb::class_<Guesses>(module, "Guesses")
      .def(nb::init<Advice, Advice, Advice, Advice, size_t, std::string>(), "shape"_a.none(),
           "type"_a.none(), "sign"_a.none(), "order"_a.none(), "pixel_bytes"_a, "bands"_a);

  nb::class_<Layout>(module, "Layout")
      .def(
          "__init__",
          [](Layout *self, const nb::bytes &image_key, const nb::bytes &format_key, bool raw,
             Number number, PixelOrder order, const std::array<ExtentTuple, 3> &extents,
             Wrapping wrapping, bool as_floats, const Guesses &guesses,
             const std::vector<std::tuple<int64_t, int64_t, Layout>> &exceptions, bool every_band,
             bool every_bit, int band_count, std::vector<Layout> stack) {
            new (self) Layout{to_string(image_key),
                              to_string(format_key),
                              raw,
                              {number, order, as_floats, every_band},
                              {}};
            self->wrapping = wrapping;
            self->guesses = guesses;
            self->keeping = {every_band, every_bit};
            self->band_count = band_count;
            self->stack = std::move(stack);
            require_filled_stack(*self);
            for (size_t i = 0; i < extents.size(); ++i) {
              const auto &[key, position, fixed] = extents[i];
              self->extents[i] = {to_string(key), position, fixed};
            }
            for (auto [begin, end, layout] : exceptions) {
              layout.findings = self->findings;
              self->exceptions.push_back({begin, end, std::make_shared<Layout>(layout)});
            }
          },
          "image_key"_a, "format_key"_a, "raw"_a, "number"_a, "order"_a, "extents"_a, "wrapping"_a,
          "as_floats"_a, "guesses"_a, "exceptions"_a, "every_band"_a, "every_bit"_a, "band_count"_a,
          "stack"_a)
      .def("has_found",
           [](const Layout &layout, Finding finding) { return layout.findings->has(finding); })
      .def("holds_file", holds_file);
}

} // namespace tonearm
