#include "bindings/batch.hpp"

#include <numeric>

#include "bindings/hook_callbacks.hpp"
#include "loading/mixing.hpp"

namespace tonearm {
namespace {

nb::object buffer_array(const BatchBuffer &buffer, size_t count, bool planar) {
  if (!buffer.memory())
    return nb::none();
  const Shape one = buffer.shape();
  const size_t height = one.size.height, width = one.size.width, channels = one.channels;
  return image_array(buffer.memory(), one.depth,
                     planar ? std::array{count, channels, height, width}
                            : std::array{count, height, width, channels});
}

// The first good slot and the first that differs from it, whichever thread came first.
nb::object find_misfit(const Batch &batch, size_t view) {
  const BatchBuffer &buffer = batch.buffers.at(view);
  const auto describe_slot = [&](size_t slot) {
    const Shape shape = buffer.shape_of(slot);
    return nb::make_tuple(batch.slots[slot].record,
                          describe(shape.size) + "x" + std::to_string(shape.channels) +
                              (shape.depth == Depth::uint8 ? " uint8" : " floats"));
  };
  std::optional<size_t> first;
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) {
    if (batch.slots[slot].error)
      continue;
    first = first.value_or(slot);
    if (buffer.shape_of(slot) != buffer.shape_of(*first))
      return nb::make_tuple(describe_slot(*first), describe_slot(slot));
  }
  return nb::none();
}

// Whether no slot has failed, and each view's images have one shape.
bool is_regular(const Batch &batch) {
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) {
    if (batch.slots[slot].error)
      return false;
    for (const BatchBuffer &buffer : batch.buffers)
      if (buffer.shape_of(slot) != buffer.shape())
        return false;
  }
  return !batch.slots.empty();
}

// An array if every slot holds one integer, as labels nearly always do.
nb::object single_ints(const std::vector<FeatureValue> &features) {
  std::vector<int64_t> values;
  values.reserve(features.size());
  for (const FeatureValue &feature : features) {
    if (!feature.single_int())
      return nb::none();
    values.push_back(*feature.single_int());
  }
  return to_numpy(std::move(values));
}

nb::list feature_values(const std::vector<FeatureValue> &features) {
  nb::list rows;
  for (const FeatureValue &feature : features) {
    FeatureValue::Values values = feature.values();
    nb::list strings;
    for (const std::string &value : values.strings)
      strings.append(to_python(as_bytes(value)));
    rows.append(values.kind == Kind::ints     ? to_numpy(std::move(values.ints))
                : values.kind == Kind::floats ? to_numpy(std::move(values.floats))
                                              : nb::object(strings));
  }
  return rows;
}

template <typename T> nb::object shaped(std::vector<T> values, const std::vector<size_t> &shape) {
  values.reserve(1);
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  T *data = held->data();
  return nb::cast(
      nb::ndarray<nb::numpy, T>(data, shape.size(), shape.data(), owner_of(std::move(held))));
}

nb::object size_rows(std::span<const Size> sizes) {
  std::vector<int64_t> sides;
  for (const auto [height, width] : sizes)
    sides.insert(sides.end(), {height, width});
  return shaped(std::move(sides), {sizes.size(), 2});
}

nb::object crop_offsets(const Batch &batch, size_t view) {
  std::vector<int64_t> offsets;
  for (const TracedSample &sample : batch.traced.at(view))
    offsets.insert(offsets.end(),
                   {std::llround(sample.crop_offset.y), std::llround(sample.crop_offset.x)});
  return shaped(std::move(offsets), {batch.traced[view].size(), 2});
}

nb::object transforms(const Batch &batch, size_t view) {
  std::vector<float> values;
  for (const TracedSample &sample : batch.traced.at(view)) {
    const auto [a, b, c, d, e, f] = sample.transform;
    for (const double value : {a, b, c, d, e, f, 0.0, 0.0, 1.0})
      values.push_back(float(value));
  }
  return shaped(std::move(values), {batch.traced[view].size(), 3, 3});
}

nb::object pixels_of(const MovedTarget &target) {
  if (!target.pixels)
    return nb::none();
  if (target.pixels_depth)
    return image_array(target.pixels, *target.pixels_depth, target.pixels_shape);
  const auto owner = owner_of(std::make_unique<std::shared_ptr<uint8_t>>(target.pixels));
  return nb::cast(nb::ndarray<nb::numpy, int32_t>(target.pixels.get(), target.pixels_shape.size(),
                                                  target.pixels_shape.data(), owner));
}

nb::object members_of(const MovedTarget &target) {
  return nb::make_tuple(shaped(target.boxes, {target.kept.size(), 4}), to_numpy(target.kept),
                        target.stored_count, shaped(target.points, target.points_shape),
                        pixels_of(target));
}

nb::object with_origins(const MovedTarget &target) {
  nb::list origins;
  for (const auto [number, count] : target.origins)
    origins.append(nb::make_tuple(number, count));
  return nb::make_tuple(members_of(target), origins);
}

// For each slot, its MovedTarget in this form, or None if it failed.
template <auto form> nb::list moved(const Batch &batch, size_t view, size_t number) {
  nb::list slots;
  for (size_t slot = 0; slot < batch.slots.size(); ++slot)
    slots.append(batch.slots[slot].error ? nb::none()
                                         : form(batch.traced.at(view).at(slot).targets.at(number)));
  return slots;
}

using Floats = nb::ndarray<const float, nb::c_contig>;
using Pixels = nb::ndarray<nb::ro, nb::c_contig>;
// Boxes with the number of their origin, points, and pixels. Each kind of target has some of them.
using ReturnedTarget = std::tuple<std::optional<std::pair<Floats, int64_t>>, std::optional<Floats>,
                                  std::optional<Pixels>>;

std::vector<size_t> sides_of(const auto &array) {
  return {array.shape_ptr(), array.shape_ptr() + array.ndim()};
}

MovedTarget copy_in(const ReturnedTarget &returned) {
  const auto &[objects, points, pixels] = returned;
  MovedTarget target;
  if (objects) {
    const auto &[boxes, origin] = *objects;
    const size_t count = target.stored_count = boxes.size() / 4;
    target.boxes.assign(boxes.data(), boxes.data() + 4 * count);
    target.origins = {{origin, count}};
    target.visible.assign(count, 1);
    target.kept.resize(count);
    std::iota(target.kept.begin(), target.kept.end(), 0);
  }
  if (points) {
    target.points.assign(points->data(), points->data() + points->size());
    target.points_shape = sides_of(*points);
  }
  if (pixels) {
    target.allocate(pixels->nbytes(), 1);
    std::copy_n(static_cast<const uint8_t *>(pixels->data()), pixels->nbytes(),
                target.pixels.get());
    target.pixels_shape = sides_of(*pixels);
    if (pixels->dtype() == nb::dtype<int32_t>())
      target.pixels_depth.reset();
    else if (pixels->dtype() == nb::dtype<float>())
      target.pixels_depth = Depth::float32;
  }
  return target;
}

// The job's columns, for records whose features are those of `rows[row_numbers[slot]]`.
std::shared_ptr<Batch> batch_of_rows(const Job &job, const Vector<int64_t> &records,
                                     const std::vector<nb::bytes> &rows,
                                     const Vector<int64_t> &row_numbers) {
  if (row_numbers.size() != records.size())
    throw std::invalid_argument("each record needs one row");
  std::vector<Slot> slots(records.size());
  for (size_t slot = 0; slot < slots.size(); ++slot)
    slots[slot].record = records(slot);
  const auto batch = std::make_shared<Batch>(job, std::move(slots));
  Example example;
  for (size_t column = 0; column < job.column_keys.size(); ++column) {
    std::vector<FeatureValue> values;
    for (const nb::bytes &row : rows) {
      example.parse(view(row));
      values.emplace_back(example.get(job.column_keys[column]));
    }
    for (size_t slot = 0; slot < records.size(); ++slot)
      batch->columns[column][slot] = values.at(size_t(row_numbers(slot)));
  }
  return batch;
}

using Images = nb::ndarray<nb::ndim<4>, nb::c_contig>;

Shape shape_of(const Images &images, Depth depth, bool planar) {
  const auto side = [&](int axis) { return int(images.shape(axis)); };
  const Shape shape{{side(1 + planar), side(2 + planar)}, side(planar ? 1 : 3), depth};
  if (shape.bytes() * images.shape(0) != images.nbytes())
    throw std::invalid_argument("the images have another depth");
  return shape;
}

void swap_boxes(const Images &images, Depth depth, bool planar, std::array<int, 4> box) {
  const Shape shape = shape_of(images, depth, planar);
  const Rect inside = Rect{box[0], box[1], box[2], box[3]}.overlap(Rect::whole(shape.size));
  const WithoutGil unlocked;
  if (!inside.empty())
    cut_mix(static_cast<uint8_t *>(images.data()), images.shape(0), shape, planar, inside);
}

} // namespace

SampleCallback sample_callback(nb::handle hooks) {
  return [hooks](int function, const Sample &sample, const std::shared_ptr<Batch> &pieces,
                 uint64_t seed, Buffer &buffer) {
    const WithGil locked;
    nb::list targets;
    for (const MovedTarget &target : sample.targets)
      targets.append(with_origins(target));
    const nb::object result =
        call_python(nb::object(hooks.attr("apply_sample")),
                    nb::make_tuple(function, copy_out(sample.image), seed, targets, pieces));
    if (nb::isinstance<nb::tuple>(result[0]))
      throw BadRecord(nb::cast<FailureKind>(result[0][0]), nb::cast<std::string>(result[0][1]));
    Sample changed{copy_in_from_function(nb::object(result[0]), buffer), {}};
    for (size_t number = 0; number < sample.targets.size(); ++number)
      changed.targets.push_back(copy_in(nb::cast<ReturnedTarget>(result[1][number], false)));
    return changed;
  };
}

void bind_batch(nb::module_ &module) {
  module.def("mix_up", [](const Images &images, Depth depth, float own) {
    const WithoutGil unlocked;
    mix_up(static_cast<uint8_t *>(images.data()), images.shape(0), shape_of(images, depth, false),
           own);
  });
  module.def("cut_mix", swap_boxes);
  module.def("batch_of_rows", batch_of_rows);

  nb::class_<Batch>(module, "Batch")
      .def("images",
           [](const Batch &batch, size_t buffer, bool planar) {
             return buffer_array(batch.buffers.at(buffer), batch.slots.size(), planar);
           })
      .def("single_ints",
           [](const Batch &batch, size_t column) { return single_ints(batch.columns.at(column)); })
      .def("feature_values", [](const Batch &batch,
                                size_t column) { return feature_values(batch.columns.at(column)); })
      .def("image_bytes",
           [](const Batch &batch) {
             size_t total = 0;
             for (const BatchBuffer &buffer : batch.buffers)
               total += batch.slots.size() * buffer.shape().bytes();
             for (const auto &view : batch.traced)
               for (const TracedSample &sample : view)
                 for (const MovedTarget &target : sample.targets)
                   total += target.pixel_bytes;
             return total;
           })
      .def("sizes", [](const Batch &batch,
                       size_t buffer) { return size_rows(batch.buffers.at(buffer).sizes()); })
      .def("original_sizes", [](const Batch &batch) { return size_rows(batch.original_sizes); })
      .def("crop_offsets", crop_offsets)
      .def("records",
           [](const Batch &batch) {
             std::vector<int64_t> records;
             for (const Slot &slot : batch.slots)
               records.push_back(slot.record);
             return to_numpy(std::move(records));
           })
      .def_ro("pieces", &Batch::pieces)
      .def_rw("returned", &Batch::returned)
      .def("transforms", transforms)
      .def("moved", moved<members_of>)
      .def("joined", moved<with_origins>)
      .def("is_regular", is_regular)
      .def("misfit", find_misfit)
      .def("failed_slots",
           [](const Batch &batch) {
             std::vector<size_t> failed;
             for (size_t slot = 0; slot < batch.slots.size(); ++slot)
               if (batch.slots[slot].error)
                 failed.push_back(slot);
             return failed;
           })
      .def("raise_failure", [](Batch &batch, size_t slot) {
        // The traceback will lead back to this batch, and the collector cannot see through it.
        if (const auto error = std::exchange(batch.slots.at(slot).error, nullptr)) {
          batch.slots[slot].error = std::make_exception_ptr(
              UnsupportedRecord(FailureKind::misfit, "it has already failed"));
          std::rethrow_exception(error);
        }
      });
}

} // namespace tonearm
