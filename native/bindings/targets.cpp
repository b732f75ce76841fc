#include "bindings/hook_callbacks.hpp"
#include "targets/movers.hpp"

namespace tonearm {
namespace {

std::string to_key(const nb::bytes &key) { return std::string(as_text(view(key))); }

} // namespace

void bind_targets(nb::module_ &module) {
  nb::enum_<BoxFormat>(module, "BoxFormat")
      .value("xyxy", BoxFormat::xyxy)
      .value("yxyx", BoxFormat::yxyx)
      .value("xywh", BoxFormat::xywh)
      .value("cxcywh", BoxFormat::cxcywh);

  nb::class_<NumberSource>(module, "NumberSource")
      .def("__init__", [](NumberSource *self, const std::vector<nb::bytes> &keys, Wrapping wrapping,
                          Number number, bool normalized) {
        new (self) NumberSource{{}, wrapping, number, normalized};
        for (const nb::bytes &key : keys)
          self->keys.push_back(to_key(key));
      });

  nb::class_<PointLayout>(module, "PointLayout")
      .def(nb::init<NumberSource, size_t, bool, bool, std::vector<size_t>>(), "source"_a, "count"_a,
           "has_visibility"_a, "y_first"_a, "mirrored"_a);

  nb::class_<MaskLayout>(module, "MaskLayout")
      .def(
          "__init__",
          [](MaskLayout *self, const nb::bytes &key, bool raw, Number number, Wrapping wrapping,
             std::map<uint32_t, int32_t> colours, int32_t ignore, bool wide, double scale,
             bool binary) {
            new (self) MaskLayout{to_key(key), raw,  {number}, wrapping, std::move(colours),
                                  ignore,      wide, scale,    binary};
          },
          "key"_a, "raw"_a, "number"_a, "wrapping"_a, "colours"_a, "ignore"_a, "wide"_a, "scale"_a,
          "binary"_a);

  nb::class_<ObjectsLayout>(module, "ObjectsLayout")
      .def(
          "__init__",
          [](ObjectsLayout *self, const NumberSource &boxes, BoxFormat format,
             std::optional<MaskLayout> masks, std::optional<PointLayout> keypoints,
             double min_visible, double min_size, size_t max_objects, size_t max_masks) {
            new (self) ObjectsLayout{{boxes, format}, std::move(masks), std::move(keypoints),
                                     min_visible,     min_size,         max_objects,
                                     max_masks};
          },
          "boxes"_a, "format"_a, "masks"_a.none(), "keypoints"_a.none(), "min_visible"_a,
          "min_size"_a, "max_objects"_a, "max_masks"_a)
      .def_rw("masks_as_runs", &ObjectsLayout::masks_as_runs);

  nb::class_<PairLayout>(module, "PairLayout")
      .def(nb::init<Layout, int, bool>(), "layout"_a, "channels"_a, "with_values"_a);
}

} // namespace tonearm
