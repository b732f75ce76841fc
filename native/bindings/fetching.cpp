#include "bindings/common.hpp"
#include "records/boundaries.hpp"
#include "records/frames.hpp"

namespace tonearm {
namespace {

using RunTuple = std::tuple<size_t, uint64_t, uint64_t>;

std::vector<RunTuple> missing_runs(const Frames &frames) {
  std::vector<RunTuple> runs;
  for (const auto [shard, start, stop] : frames.missing_runs())
    runs.emplace_back(shard, start, stop);
  return runs;
}

nb::tuple inflate_to_boundary(BoundaryFinder &finder, const nb::bytes &data, size_t from) {
  constexpr size_t max_bytes = 1 << 20;
  Buffer buffer;
  const std::span out(buffer.reserve(max_bytes), max_bytes);
  const Bytes in = view(data).subspan(std::min(from, data.size()));
  BoundaryFinder::Progress progress;
  {
    const WithoutGil unlocked;
    progress = finder.inflate(in, out);
  }
  return nb::make_tuple(to_python(out.first(progress.made)), progress.used, progress.at_boundary,
                        progress.ended);
}

} // namespace

void bind_fetching(nb::module_ &module) {
  nb::class_<Frames>(module, "Frames")
      .def(
          "__init__",
          [](Frames *self, const Table &table, const Vector<int64_t> &records,
             uint64_t longest_gap) { new (self) Frames(table, to_vector(records), longest_gap); },
          nb::keep_alive<1, 2>())
      .def("size", &Frames::bytes)
      .def("missing_runs", missing_runs)
      .def("read_files", &Frames::read_files, nb::call_guard<WithoutGil>())
      .def("take",
           [](Frames &frames, size_t shard, uint64_t start, uint64_t stop, const nb::bytes &data) {
             const Bytes content = view(data);
             const WithoutGil unlocked;
             return frames.take({shard, start, stop}, content);
           });

  nb::class_<BoundaryFinder>(module, "BoundaryFinder")
      .def(nb::init<int>())
      .def("inflate", inflate_to_boundary);
}

} // namespace tonearm
