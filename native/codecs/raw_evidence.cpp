#include "codecs/raw_evidence.hpp"

#include <cmath>

namespace tonearm {
namespace {

constexpr int few_probes = 12, some_probes = 64, many_probes = 768;
// Smaller images say too little about their layout.
constexpr int min_side = 12;

// Golden-ratio steps below `range`, which fall in with no row or channel.
size_t probe(int number, size_t range) {
  return size_t(uint64_t(uint32_t(number + 1) * 0x9E3779B9u) * range >> 32);
}

template <typename Stored> class Values {
public:
  explicit Values(Bytes bytes) : bytes_(bytes) {}

  size_t size() const { return bytes_.size() / sizeof(Stored); }
  float operator[](size_t i) const { return float(load<Stored>(&bytes_[i * sizeof(Stored)])); }
  float step(size_t i, size_t lag) const { return std::abs((*this)[i + lag] - (*this)[i]); }

  // How much values differ from those `lag` further on, among the first `range`.
  float steps(size_t lag, size_t range, int probes) const {
    float sum = 0;
    for (int number = 0; number < probes; ++number)
      sum += step(probe(number, range), lag);
    return sum;
  }

private:
  Bytes bytes_;
};

// The steps from each of three neighbouring values to the next, and across all three.
struct TripleSteps {
  float least = 0, most = 0, mean = 0, across = 0;
  bool is_ramp = false;
};

template <typename Stored> TripleSteps triple_steps(const Values<Stored> &values, int probes) {
  float sums[3] = {}, across = 0;
  int even_rises = 0;
  for (int number = 0; number < probes; ++number) {
    const size_t i = 3 * probe(number, values.size() / 3 - 1);
    const float a = values[i], b = values[i + 1], c = values[i + 2], d = values[i + 3];
    sums[0] += std::abs(b - a);
    sums[1] += std::abs(c - b);
    sums[2] += std::abs(d - c);
    across += std::abs(d - a);
    even_rises += a != b && std::abs(a + c - 2 * b) <= 0.01f * std::abs(b - a);
  }
  const auto [least, most] = std::minmax({sums[0], sums[1], sums[2]});
  return {least, most, (sums[0] + sums[1] + sums[2]) / 3, across, 2 * even_rises > probes};
}

// In a plane, every value is as near to its neighbour as any other, and nearer than to the third.
template <typename Stored> bool shows_planes(const Values<Stored> &values, size_t width) {
  const TripleSteps first = triple_steps(values, few_probes);
  if (!(first.mean < first.across && first.most < 3 * first.least))
    return false;
  const TripleSteps more = triple_steps(values, some_probes);
  if (!(more.mean < 0.8f * more.across && more.most < 2 * more.least))
    return false;
  const TripleSteps all = triple_steps(values, many_probes);
  const size_t range = values.size() - 3 * width;
  return !all.is_ramp && all.mean < 0.7f * all.across && all.most < 1.5f * all.least &&
         values.steps(width, range, many_probes) <
             0.75f * values.steps(3 * width, range, many_probes);
}

template <typename Stored> bool shows_interleaving(const Values<Stored> &values, size_t width) {
  const size_t range = values.size() - 3 * width;
  const auto is_nearer_in_threes = [&](int probes, float margin) {
    return values.steps(3 * width, range, probes) < margin * values.steps(width, range, probes);
  };
  if (!is_nearer_in_threes(few_probes, 0.9f) || !is_nearer_in_threes(many_probes, 0.7f))
    return false;
  const TripleSteps all = triple_steps(values, many_probes);
  return all.across < 0.7f * all.mean || all.most > 3 * all.least;
}

// At the true width the pixel below is more alike than those two to its left and right.
template <typename Stored>
bool shows_width_besides(const Values<Stored> &values, size_t width, size_t pixel) {
  const size_t row = width * pixel, range = values.size() / 2;
  if (!(values.steps(row, range, few_probes) > 2 * values.steps(pixel, range, few_probes)))
    return false;
  const auto dips = [&](size_t lag, int probes, float margin) {
    return values.steps(lag, range, probes) <
           margin * std::min(values.steps(lag - 2 * pixel, range, probes),
                             values.steps(lag + 2 * pixel, range, probes));
  };
  if (!(values.steps(row, range, some_probes) > 2 * values.steps(pixel, range, some_probes)) ||
      dips(row, some_probes, 0.9f) || dips(row, many_probes, 0.97f))
    return false;
  const float expected = values.steps(row, range, many_probes);
  const size_t pixels = values.size() / pixel;
  for (size_t side = min_side; side * side <= pixels; ++side) {
    if (pixels % side != 0)
      continue;
    for (const size_t other : {side, pixels / side})
      // Stripes repeat at multiples of the true width.
      if (other % width != 0 &&
          values.steps(other * pixel, range, many_probes) < 0.45f * expected &&
          dips(other * pixel, many_probes, 0.75f))
        return true;
  }
  return false;
}

bool is_large_enough(Size size) { return std::min(size.height, size.width) >= min_side; }

template <typename Stored, typename Test> bool nearly_all_nonzero(Bytes bytes, Test passes) {
  const size_t count = bytes.size() / sizeof(Stored);
  int nonzero = 0, failures = 0;
  for (int number = 0; number < some_probes && count > 0 && failures < 3; ++number) {
    const Stored value = load<Stored>(&bytes[probe(number, count) * sizeof(Stored)]);
    nonzero += value != 0;
    failures += value != 0 && !passes(std::abs(double(value)));
  }
  return failures < 3 && nonzero > 4 * failures;
}

} // namespace

bool has_top_bit(Bytes bytes) {
  uint16_t bits = 0;
  for (size_t i = 0; i < bytes.size() / 2; ++i)
    bits |= load<uint16_t>(&bytes[2 * i]);
  return bits >> 15;
}

bool looks_like_floats(Bytes bytes, size_t value_bytes) {
  const auto is_ordinary = [](double size) { return size > 1e-9 && size < 1e6; };
  return value_bytes == 4 ? nearly_all_nonzero<float>(bytes, is_ordinary)
                          : nearly_all_nonzero<double>(bytes, is_ordinary);
}

bool looks_like_integers(Bytes bytes, size_t value_bytes) {
  const auto is_ordinary = [](double size) { return size < 1 << 17; };
  return value_bytes == 4 ? nearly_all_nonzero<int32_t>(bytes, is_ordinary)
                          : nearly_all_nonzero<int64_t>(bytes, is_ordinary);
}

bool shows_other_order(const RawImage &input) {
  if (input.channels != 3 || !is_large_enough(input.size))
    return false;
  return with_type(input.format.number, [&]<typename Stored>(Stored) {
    const Values<Stored> values(input.bytes);
    return input.format.order == PixelOrder::chw ? shows_interleaving(values, input.size.width)
                                                 : shows_planes(values, input.size.width);
  });
}

bool shows_other_width(const RawImage &input) {
  const size_t pixel = input.format.order == PixelOrder::chw ? 1 : input.channels;
  return is_large_enough(input.size) &&
         with_type(input.format.number, [&]<typename Stored>(Stored) {
           return shows_width_besides(Values<Stored>(input.bytes), input.size.width, pixel);
         });
}

bool has_varied_fourth_band(const RawImage &input) {
  if (input.channels != 4)
    return false;
  return with_type(input.format.number, [&]<typename Stored>(Stored) {
    const Values<Stored> values(input.bytes);
    const size_t pixels = values.size() / 4;
    const bool planar = input.format.order == PixelOrder::chw;
    const size_t first = planar ? 3 * pixels : 3, stride = planar ? 1 : 4;
    for (int number = 0; number < some_probes; ++number)
      if (values[first + stride * probe(number, pixels)] != values[first])
        return true;
    return false;
  });
}

} // namespace tonearm
