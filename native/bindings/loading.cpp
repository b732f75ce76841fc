#include "bindings/python_host.hpp"
#include "loading/block_shuffle.hpp"
#include "loading/mixing.hpp"
#include "loading/queue.hpp"
#include "loading/worker.hpp"

namespace tonearm {
namespace {

using ExtentTuple = std::tuple<nb::bytes, size_t, int64_t>;
using Occurrences = std::optional<Vector<int64_t>>;
// Records that are in memory already, and which of these holds each slot's.
using Fetched = std::optional<std::pair<std::vector<std::shared_ptr<Frames>>, Vector<int64_t>>>;

std::string to_string(const nb::bytes &bytes) { return std::string(as_text(view(bytes))); }

uint64_t sample_key(uint64_t seed, uint64_t epoch, int64_t record, int64_t occurrence,
                    uint64_t view) {
  return hash_of(seed, epoch, record, occurrence, view);
}

nb::object shuffled(uint64_t count, uint64_t seed, uint64_t epoch, uint64_t start, uint64_t stop) {
  if (start > stop || stop > count)
    throw std::out_of_range("the stretch lies outside the epoch");
  const Shuffle shuffle(std::max<uint64_t>(count, 1), seed, epoch);
  std::vector<int64_t> positions(stop - start);
  for (size_t i = 0; i < positions.size(); ++i)
    positions[i] = int64_t(shuffle(start + i));
  return to_numpy(std::move(positions));
}

nb::object block_shuffled(uint64_t count, uint64_t block, uint64_t seed, uint64_t epoch,
                          const Vector<int64_t> &positions) {
  const BlockShuffle shuffle(std::max<uint64_t>(count, 1), std::max<uint64_t>(block, 1), seed,
                             epoch);
  std::vector<int64_t> places = to_vector(positions);
  for (int64_t &place : places) {
    if (uint64_t(place) >= count)
      throw std::out_of_range("the position lies outside the epoch");
    place = int64_t(shuffle(uint64_t(place)));
  }
  return to_numpy(std::move(places));
}

std::shared_ptr<Batch> new_batch(const Job &job, const Vector<int64_t> &records, uint64_t seed,
                                 uint64_t epoch, const Occurrences &occurrences,
                                 const Fetched &fetched) {
  if (fetched && fetched->second.size() != records.size())
    throw std::invalid_argument("each record needs one holder");
  if (occurrences && occurrences->size() != records.size())
    throw std::invalid_argument("each record needs one occurrence");
  std::vector<Slot> slots(records.size());
  const uint64_t epoch_key = hash_of(seed, epoch);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].record = records(i);
    slots[i].sample_key =
        extend_hash(extend_hash(epoch_key, records(i)), occurrences ? (*occurrences)(i) : 0);
    if (fetched)
      slots[i].frames = fetched->first.at(size_t(fetched->second(i))).get();
  }
  const auto batch = std::make_shared<Batch>(job, std::move(slots));
  if (fetched)
    batch->fetched = fetched->first;
  return batch;
}

std::shared_ptr<Batch> run_here(const Job &job, const Vector<int64_t> &records, nb::handle hooks,
                                const Fetched &fetched) {
  const auto batch = new_batch(job, records, 0, 0, std::nullopt, fetched);
  PythonHost host(hooks);
  const WithoutGil unlocked;
  Worker worker(job, nullptr, host);
  for (size_t slot = 0; slot < batch->slots.size(); ++slot)
    worker.fill(*batch, slot);
  return batch;
}

nb::object stack_array(const Stack &stack, size_t count, bool planar) {
  if (!stack.memory())
    return nb::none();
  const Shape one = stack.shape();
  const size_t height = one.size.height, width = one.size.width, channels = one.channels;
  return image_array(stack.memory(), one.depth,
                     planar ? std::array{count, channels, height, width}
                            : std::array{count, height, width, channels});
}

// The first good slot and the first that differs from it, whichever thread came first.
nb::object find_misfit(const Batch &batch, size_t view) {
  const Stack &stack = batch.stacks.at(view);
  const auto describe_slot = [&](size_t slot) {
    const Shape shape = stack.shape_of(slot);
    return nb::make_tuple(batch.slots[slot].record,
                          describe(shape.size) + "x" + std::to_string(shape.channels) +
                              (shape.depth == Depth::uint8 ? " uint8" : " floats"));
  };
  std::optional<size_t> first;
  for (size_t slot = 0; slot < batch.slots.size(); ++slot) {
    if (batch.slots[slot].error)
      continue;
    first = first.value_or(slot);
    if (stack.shape_of(slot) != stack.shape_of(*first))
      return nb::make_tuple(describe_slot(*first), describe_slot(slot));
  }
  return nb::none();
}

// An array if every slot holds one integer, as labels nearly always do.
nb::object single_ints(const std::vector<Cell> &cells) {
  std::vector<int64_t> values;
  values.reserve(cells.size());
  for (const Cell &cell : cells) {
    if (!cell.single_int())
      return nb::none();
    values.push_back(*cell.single_int());
  }
  return to_numpy(std::move(values));
}

nb::list cell_values(const std::vector<Cell> &cells) {
  nb::list rows;
  for (const Cell &cell : cells) {
    Cell::Values values = cell.values();
    nb::list strings;
    for (const std::string &value : values.strings)
      strings.append(to_python(as_bytes(value)));
    rows.append(values.kind == Kind::ints     ? to_numpy(std::move(values.ints))
                : values.kind == Kind::floats ? to_numpy(std::move(values.floats))
                                              : nb::object(strings));
  }
  return rows;
}

using Images = nb::ndarray<nb::ndim<4>, nb::c_contig>;

Shape shape_of(const Images &images, int depth, bool planar) {
  const auto side = [&](int axis) { return int(images.shape(axis)); };
  const Shape shape{{side(1 + planar), side(2 + planar)}, side(planar ? 1 : 3), Depth(depth & 3)};
  if (shape.bytes() * images.shape(0) != images.nbytes())
    throw std::invalid_argument("the images have another depth");
  return shape;
}

void swap_boxes(const Images &images, int depth, bool planar, std::array<int, 4> box) {
  const Shape shape = shape_of(images, depth, planar);
  const Rect inside = Rect{box[0], box[1], box[2], box[3]}.overlap(Rect::whole(shape.size));
  const WithoutGil unlocked;
  if (!inside.empty())
    cut_mix(static_cast<uint8_t *>(images.data()), images.shape(0), shape, planar, inside);
}

nb::object uncached(const Job &job, const Vector<int64_t> &records) {
  std::vector<int64_t> wanted = to_vector(records);
  std::erase_if(wanted, [&](int64_t record) { return job.cache && job.cache->find(record); });
  return to_numpy(std::move(wanted));
}

void bind_job(nb::module_ &module) {
  nb::class_<Layout>(module, "Layout")
      .def(
          "__init__",
          [](Layout *self, const nb::bytes &image_key, const nb::bytes &format_key, bool raw,
             int number, int order, const std::array<ExtentTuple, 3> &extents, int wrapping) {
            new (self) Layout{to_string(image_key),
                              to_string(format_key),
                              raw,
                              {Number(number), PixelOrder(order)},
                              {}};
            self->wrapping = Wrapping(wrapping);
            for (size_t i = 0; i < extents.size(); ++i) {
              const auto &[key, position, fixed] = extents[i];
              self->extents[i] = {to_string(key), position, fixed};
            }
          },
          "image_key"_a, "format_key"_a, "raw"_a, "number"_a, "order"_a, "extents"_a, "wrapping"_a);

  nb::class_<Job>(module, "Job")
      .def(
          "__init__",
          [](Job *self, const Table &table, std::optional<Layout> layout,
             const std::vector<std::tuple<Plan, uint64_t, bool>> &views,
             const std::vector<nb::bytes> &columns, std::optional<bool> planar_display,
             std::optional<uint64_t> cache_bytes, bool timed) {
            if (layout.has_value() == views.empty())
              throw std::invalid_argument("pictures need both a layout and a view");
            new (self) Job{table, std::move(layout), {}, {}, {}, {}, {}};
            for (const auto &[plan, number, planar] : views)
              self->views.push_back({plan, number, planar});
            for (const nb::bytes &key : columns)
              self->column_keys.push_back(to_string(key));
            if (planar_display)
              self->display = View{{}, 0, *planar_display};
            if (cache_bytes && self->layout)
              self->cache = std::make_shared<PixelCache>(table.size(), *cache_bytes);
            if (timed)
              self->timers = std::make_shared<Timers>();
          },
          "table"_a, "layout"_a.none(), "views"_a, "columns"_a, "planar_display"_a = nb::none(),
          "cache_bytes"_a = nb::none(), "timed"_a = false, nb::keep_alive<1, 2>())
      .def("uncached", uncached)
      .def("cache_use",
           [](const Job &job) {
             return job.cache ? std::pair(job.cache->used(), job.cache->has_overflowed())
                              : std::pair<uint64_t, bool>();
           })
      .def("nanoseconds",
           [](const Job &job) {
             const Timers none, &timers = job.timers ? *job.timers : none;
             return std::array{timers.reading.load(), timers.decoding.load(),
                               timers.transforming.load()};
           })
      .def("run", run_here, "records"_a, "hooks"_a, "fetched"_a = nb::none());
}

void bind_batch(nb::module_ &module) {
  nb::class_<Batch>(module, "Batch")
      .def("images",
           [](const Batch &batch, size_t stack, bool planar) {
             return stack_array(batch.stacks.at(stack), batch.slots.size(), planar);
           })
      .def("single_ints",
           [](const Batch &batch, size_t column) { return single_ints(batch.columns.at(column)); })
      .def("cells",
           [](const Batch &batch, size_t column) { return cell_values(batch.columns.at(column)); })
      .def("image_bytes",
           [](const Batch &batch) {
             size_t total = 0;
             for (const Stack &stack : batch.stacks)
               total += batch.slots.size() * stack.shape().bytes();
             return total;
           })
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
          batch.slots[slot].error = std::make_exception_ptr(Refusal("it has already failed"));
          std::rethrow_exception(error);
        }
      });
}

void bind_queue(nb::module_ &module) {
  nb::class_<Queue>(module, "Queue")
      .def(nb::init<const Job &, int>(), nb::keep_alive<1, 2>())
      .def(
          "submit",
          [](Queue &queue, const Vector<int64_t> &records, uint64_t seed, uint64_t epoch,
             const Occurrences &occurrences, const Fetched &fetched) {
            queue.submit(new_batch(queue.job(), records, seed, epoch, occurrences, fetched));
          },
          "records"_a, "seed"_a, "epoch"_a, "occurrences"_a.none(), "fetched"_a.none())
      .def(
          "take",
          [](Queue &queue, int milliseconds) {
            return queue.take(std::chrono::milliseconds(milliseconds));
          },
          nb::call_guard<WithoutGil>())
      .def(
          "work",
          [](Queue &queue, nb::handle hooks) {
            PythonHost host(hooks);
            const WithoutGil unlocked;
            queue.work(host);
          },
          "hooks"_a.none())
      .def("close", &Queue::close);
}

} // namespace

void bind_loading(nb::module_ &module) {
  module.def("shuffled", shuffled);
  module.def("block_shuffled", block_shuffled);
  std::vector<uint64_t> lanes;
  for (uint64_t position = 0; position < BlockShuffle::lanes; ++position)
    lanes.push_back(BlockShuffle::lane_of(position));
  module.attr("LANE_OF") = lanes;
  module.def("sample_key", sample_key, "seed"_a, "epoch"_a, "record"_a, "occurrence"_a,
             "view"_a = 0);
  module.def("mix_up", [](const Images &images, int depth, float own) {
    const WithoutGil unlocked;
    mix_up(static_cast<uint8_t *>(images.data()), images.shape(0), shape_of(images, depth, false),
           own);
  });
  module.def("cut_mix", swap_boxes);
  module.def("parse_tensor", [](const nb::bytes &message) {
    const auto [number, dimensions, content] = parse_tensor(view(message));
    return nb::make_tuple(number ? nb::cast(int(*number)) : nb::none(), dimensions,
                          to_python(content));
  });
  bind_job(module);
  bind_batch(module);
  bind_queue(module);
}

} // namespace tonearm
