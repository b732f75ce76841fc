#include "bindings/common.hpp"
#include "loading/block_shuffle.hpp"
#include "loading/mix.hpp"

namespace tonearm {
namespace {

uint64_t sample_key(uint64_t seed, uint64_t epoch, int64_t record, int64_t occurrence,
                    uint64_t view) {
  return hash_of(seed, epoch, record, occurrence, view);
}

nb::object shuffled(uint64_t count, uint64_t seed, uint64_t epoch, uint64_t start, uint64_t stop) {
  if (start > stop || stop > count)
    throw std::out_of_range("the stretch lies outside the epoch");
  const Shuffle shuffle(std::max<uint64_t>(count, 1), seed, epoch);
  std::vector<int64_t> positions(stop - start);
  {
    // Taking the GIL back may mean a wait, which a short stretch is not worth.
    constexpr size_t long_stretch = 256;
    std::optional<WithoutGil> unlocked;
    if (positions.size() >= long_stretch)
      unlocked.emplace();
    for (size_t i = 0; i < positions.size(); ++i)
      positions[i] = int64_t(shuffle(start + i));
  }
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

// Each of `parts` has the members of a MixPart. Gives places, and their occurrences.
nb::tuple mixed(const std::vector<std::array<uint64_t, 4>> &parts, bool shuffles, uint64_t seed,
                uint64_t epoch, uint64_t start, uint64_t stop) {
  std::vector<MixPart> checked;
  uint64_t length = 0;
  for (const auto [size, count, pass, offset] : parts) {
    if (count >> 32 || (length += count) >> 32 || (count && offset >= size))
      throw std::invalid_argument("a part cannot give its share");
    checked.push_back({size, count, pass, offset});
  }
  if (start > stop || stop > length)
    throw std::out_of_range("the stretch lies outside the epoch");
  Mix mix(checked, shuffles, seed, epoch);
  std::vector<int64_t> places(stop - start), occurrences(stop - start);
  for (uint64_t position = start; position < stop; ++position) {
    const auto [place, occurrence] = mix(position);
    places[position - start] = int64_t(place);
    occurrences[position - start] = int64_t(occurrence);
  }
  return nb::make_tuple(to_numpy(std::move(places)), to_numpy(std::move(occurrences)));
}

// `count` numbers in [0, 1) for each sample in turn, which depend on nothing but that sample.
nb::object sample_uniforms(uint64_t seed, uint64_t epoch, const Vector<int64_t> &records,
                           const Vector<int64_t> &occurrences, uint64_t stream, size_t count) {
  if (occurrences.size() != records.size())
    throw std::invalid_argument("each record needs one occurrence");
  std::vector<double> values;
  for (size_t i = 0; i < records.size(); ++i) {
    Random random(sample_key(seed, epoch, records(i), occurrences(i), stream));
    for (size_t n = 0; n < count; ++n)
      values.push_back(random.uniform());
  }
  return to_numpy(std::move(values));
}

} // namespace

void bind_order(nb::module_ &module) {
  module.def("mixed", mixed);
  module.def("sample_uniforms", sample_uniforms);
  module.def("shuffled", shuffled);
  module.def("block_shuffled", block_shuffled);
  std::vector<uint64_t> lanes;
  for (uint64_t position = 0; position < BlockShuffle::lanes; ++position)
    lanes.push_back(BlockShuffle::lane_of(position));
  module.attr("LANE_OF") = lanes;
  module.def("sample_key", sample_key, "seed"_a, "epoch"_a, "record"_a, "occurrence"_a,
             "view"_a = 0);
}

} // namespace tonearm
