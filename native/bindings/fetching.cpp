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

std::vector<std::optional<uint64_t>> places(Frames &frames, const std::vector<RunTuple> &runs) {
  std::vector<std::optional<uint64_t>> found;
  for (const auto &[shard, start, stop] : runs)
    found.push_back(frames.place_of({shard, start, stop}));
  return found;
}

// Whether each run, which was received at its place, is intact.
std::vector<bool> check_in_place(Frames &frames, const std::vector<RunTuple> &runs) {
  std::vector<bool> are_intact;
  for (const auto &[shard, start, stop] : runs) {
    const Frames::Run run{shard, start, stop};
    const uint64_t place = frames.place_of(run).value();
    are_intact.push_back(frames.take(run, frames.memory().subspan(place, stop - start)));
  }
  return are_intact;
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
  nb::class_<BlockPool>(module, "BlockPool").def(nb::new_([] {
    return std::make_shared<BlockPool>();
  }));

  nb::class_<Frames>(module, "Frames")
      .def(
          "__init__",
          [](Frames *self, const Table &table, const Vector<int64_t> &records, uint64_t longest_gap,
             BlockPool &pool) { new (self) Frames(table, to_vector(records), longest_gap, pool); },
          nb::keep_alive<1, 2>())
      .def("size", &Frames::bytes)
      .def("missing_runs", missing_runs)
      .def("read_files", &Frames::read_files, nb::call_guard<WithoutGil>())
      .def(
          "memory",
          [](Frames &frames) {
            return nb::ndarray<nb::numpy, uint8_t>(frames.memory().data(),
                                                   {frames.memory().size()});
          },
          nb::rv_policy::reference_internal)
      .def("places", places)
      .def("check_in_place", check_in_place, nb::call_guard<WithoutGil>())
      .def("take", [](Frames &frames, size_t shard, uint64_t start, uint64_t stop,
                      const Vector<uint8_t> &data) {
        const WithoutGil unlocked;
        return frames.take({shard, start, stop}, {data.data(), data.size()});
      });

  nb::class_<BoundaryFinder>(module, "BoundaryFinder")
      .def(nb::init<int>())
      .def("inflate", inflate_to_boundary);
}

} // namespace tonearm
