#include <nanobind/stl/variant.h>

#include "base/random.hpp"
#include "bindings/batch.hpp"
#include "bindings/hook_callbacks.hpp"
#include "loading/queue.hpp"
#include "loading/worker.hpp"

namespace tonearm {
namespace {

using Occurrences = std::optional<Vector<int64_t>>;
// Records that are in memory already, and which of these holds each slot's.
using Fetched = std::optional<std::pair<std::vector<std::shared_ptr<Frames>>, Vector<int64_t>>>;

std::span<const int64_t> to_span(const Vector<int64_t> &array) {
  return {array.data(), array.size()};
}

std::shared_ptr<Batch> new_batch(const Job &job, std::span<const int64_t> records, uint64_t seed,
                                 uint64_t epoch, std::span<const int64_t> occurrences,
                                 const Fetched &fetched, std::span<const int64_t> partners = {}) {
  if (fetched && fetched->second.size() != records.size())
    throw std::invalid_argument("each record needs one holder");
  if (!occurrences.empty() && occurrences.size() != records.size())
    throw std::invalid_argument("each record needs one occurrence");
  std::vector<Slot> slots(records.size());
  const uint64_t epoch_key = hash_of(seed, epoch);
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].record = records[i];
    slots[i].sample_key =
        extend_hash(extend_hash(epoch_key, records[i]), occurrences.empty() ? 0 : occurrences[i]);
    if (fetched)
      slots[i].frames = fetched->first.at(size_t(fetched->second(i))).get();
  }
  const auto batch = std::make_shared<Batch>(job, std::move(slots));
  if (fetched)
    batch->fetched = fetched->first;
  batch->add_pieces(job, partners);
  return batch;
}

std::shared_ptr<Batch> run_here(const Job &job, const Vector<int64_t> &records, nb::handle hooks,
                                const Fetched &fetched) {
  const auto batch = new_batch(job, to_span(records), 0, 0, {}, fetched);
  HookCallbacks callbacks(hooks);
  const WithoutGil unlocked;
  Worker worker(job, nullptr, callbacks, sample_callback(hooks));
  for (size_t slot = 0; slot < batch->slots.size(); ++slot)
    worker.fill(*batch, slot);
  for (size_t slot = 0; job.pad_multiple && slot < batch->slots.size(); ++slot)
    worker.collate(*batch, slot);
  return batch;
}

// A batch of one record that is in no table, with the draws that `record` gets in that epoch.
std::shared_ptr<Batch> run_on_features(const Job &job, const nb::dict &features, uint64_t seed,
                                       uint64_t epoch, int64_t record, nb::handle hooks) {
  OwnedRecord given;
  add_features(features, given);
  std::vector<Slot> slots(1);
  slots[0].record = record;
  slots[0].sample_key = extend_hash(extend_hash(hash_of(seed, epoch), record), 0);
  slots[0].given = &given;
  const auto batch = std::make_shared<Batch>(job, std::move(slots));
  HookCallbacks callbacks(hooks);
  const WithoutGil unlocked;
  Worker(job, nullptr, callbacks).fill(*batch, 0);
  batch->slots[0].given = nullptr;
  return batch;
}

nb::object uncached(const Job &job, const Vector<int64_t> &records) {
  std::vector<int64_t> wanted = to_vector(records);
  std::erase_if(wanted, [&](int64_t record) { return job.cache && job.cache->find(record); });
  return to_numpy(std::move(wanted));
}

// The caller sees to it that both jobs decode alike, and keep the same of each record.
void share_cache_of(Job &job, const Job &other) {
  if (&job.table != &other.table || job.column_keys != other.column_keys)
    throw std::invalid_argument("jobs that share a cache need the same table and columns");
  job.cache = other.cache;
}

// `place` is the target's among those of its view.
bool can_follow(const TargetLayout &target, size_t place, const Join &one) {
  const bool is_objects = std::holds_alternative<ObjectsLayout>(target);
  const bool is_mask = std::holds_alternative<MaskLayout>(target);
  if (const auto *function = std::get_if<join::Function>(&one))
    return function->takes_targets;
  if (std::holds_alternative<join::CopyPaste>(one))
    return place == 0 ? is_objects : is_mask;
  return is_objects || (is_mask && std::holds_alternative<join::Mosaic>(one));
}

// `by_view` has the numbers of each view's targets, or nothing for a view that is not traced.
void add_targets(Job &job, std::vector<std::vector<TargetLayout>> targets,
                 const std::vector<std::optional<std::vector<size_t>>> &by_view) {
  job.targets = std::move(targets);
  for (size_t number = 0; number < by_view.size(); ++number) {
    View &view = job.views.at(number);
    view.is_traced = by_view[number].has_value();
    view.targets = by_view[number].value_or(std::vector<size_t>());
    if (std::ranges::any_of(view.targets, [&](size_t n) { return n >= job.targets.size(); }))
      throw std::out_of_range("there is no such target");
    for (const Join &one : view.plan.joins)
      for (size_t place = 0; place < view.targets.size(); ++place)
        if (!can_follow(job.targets[view.targets[place]].at(0), place, one))
          throw std::invalid_argument("a target cannot follow a join");
  }
}

void keep_seek_points(Job &job, const std::vector<nb::bytes> &paths) {
  if (paths.size() != job.table.shard_count())
    throw std::invalid_argument("each shard needs one path");
  for (const nb::bytes &path : paths)
    job.seek_files.push_back(to_string(path));
}

void bind_job(nb::module_ &module) {
  nb::class_<Job>(module, "Job")
      .def(
          "__init__",
          [](Job *self, const Table &table, const std::vector<std::pair<int64_t, Layout>> &layouts,
             const std::vector<std::tuple<RenderPlan, uint64_t, bool>> &views,
             const std::vector<nb::bytes> &columns, std::optional<bool> planar_display,
             std::optional<uint64_t> cache_bytes, bool timed) {
            if (layouts.empty() != views.empty())
              throw std::invalid_argument("images need both a layout and a view");
            new (self) Job{table, {}, {}, {}, {}, {}, {}};
            for (const auto &[end, layout] : layouts)
              self->layouts.push_back({end, layout});
            for (const auto &[plan, number, planar] : views)
              self->views.push_back({plan, number, planar});
            for (const nb::bytes &key : columns)
              self->column_keys.push_back(to_string(key));
            if (planar_display)
              self->display = View{{}, 0, *planar_display};
            if (cache_bytes && !views.empty())
              self->cache = std::make_shared<PixelCache>(table.size(), *cache_bytes);
            if (timed)
              self->timers = std::make_shared<Timers>();
          },
          "table"_a, "layouts"_a, "views"_a, "columns"_a, "planar_display"_a = nb::none(),
          "cache_bytes"_a = nb::none(), "timed"_a = false, nb::keep_alive<1, 2>())
      // These four complete a new job, before any work begins.
      .def("add_targets", add_targets)
      .def("draw_from_boxes",
           [](Job &job, const std::vector<ObjectsLayout> &by_part) {
             for (const ObjectsLayout &objects : by_part)
               job.boxes_for_draws.push_back(objects.boxes);
           })
      .def("pad_to_multiple", [](Job &job, int multiple) { job.pad_multiple = multiple; })
      .def("share_cache_of", share_cache_of)
      .def("keep_seek_points", keep_seek_points)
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
      .def("run_on_features", run_on_features)
      .def("run", run_here, "records"_a, "hooks"_a, "fetched"_a = nb::none());
}

// Batches of `size` records each, which have no partners or bucket and need no fetching.
void submit_several(Queue &queue, const Vector<int64_t> &records, size_t size, uint64_t seed,
                    uint64_t epoch, const Occurrences &occurrences) {
  if (occurrences && occurrences->size() != records.size())
    throw std::invalid_argument("each record needs one occurrence");
  if (size == 0 || records.size() % size)
    throw std::invalid_argument("the records must fill the batches");
  const WithoutGil unlocked;
  for (size_t first = 0; first < records.size(); first += size)
    queue.submit(new_batch(queue.job(), to_span(records).subspan(first, size), seed, epoch,
                           occurrences ? to_span(*occurrences).subspan(first, size)
                                       : std::span<const int64_t>(),
                           std::nullopt));
}

void bind_queue(nb::module_ &module) {
  nb::class_<Queue>(module, "Queue")
      .def(nb::init<const Job &, int, std::shared_ptr<ResidentRecords>>(), "job"_a, "threads"_a,
           "resident"_a = nb::none(), nb::keep_alive<1, 2>())
      .def(
          "submit",
          [](Queue &queue, const Vector<int64_t> &records, uint64_t seed, uint64_t epoch,
             const Occurrences &occurrences, const Fetched &fetched,
             const std::optional<Vector<int64_t>> &partners,
             std::optional<std::pair<int, int>> bucket) {
            const auto batch =
                new_batch(queue.job(), to_span(records), seed, epoch,
                          occurrences ? to_span(*occurrences) : std::span<const int64_t>(), fetched,
                          partners ? to_vector(*partners) : std::vector<int64_t>());
            if (bucket)
              batch->bucket = {bucket->first, bucket->second};
            queue.submit(batch);
          },
          "records"_a, "seed"_a, "epoch"_a, "occurrences"_a.none(), "fetched"_a.none(),
          "partners"_a.none(), "bucket"_a.none())
      .def("submit_several", submit_several, "records"_a, "size"_a, "seed"_a, "epoch"_a,
           "occurrences"_a.none())
      .def("take",
           [](Queue &queue, int milliseconds) {
             if (auto batch = queue.take_finished())
               return batch;
             const WithoutGil unlocked;
             return queue.take(std::chrono::milliseconds(milliseconds));
           })
      .def(
          "work",
          [](Queue &queue, nb::handle hooks) {
            HookCallbacks callbacks(hooks);
            const WithoutGil unlocked;
            queue.work(callbacks, sample_callback(hooks));
          },
          "hooks"_a.none())
      .def("close", &Queue::close);
}

} // namespace

void bind_loading(nb::module_ &module) {
  module.def("parse_tensor", [](const nb::bytes &message) {
    const auto [number, dimensions, content] = parse_tensor(view(message));
    return nb::make_tuple(number, dimensions, to_python(content));
  });
  module.attr("MAX_BANDS") = max_channels;
  module.attr("SEEK_FILE_SCALE") = SeekFiles::scale;
  bind_job(module);
  bind_queue(module);
}

} // namespace tonearm
