#include "recipes/resizer.hpp"

#include <cmath>
#include <utility>

namespace tonearm {
namespace {

using Axis = Resizer::Axis;

struct Range {
  int begin, end;
};

// Float32 throughout, as in TensorFlow: float64 positions give visibly other digits.
Lerp lerp_at(Axis axis, int output) {
  const float scale = float(axis.inputs) / float(axis.outputs);
  const float position =
      axis.method == Method::tf1 ? float(output) * scale : (float(output) + 0.5f) * scale - 0.5f;
  const float below = std::floor(position);
  return {std::clamp(int(below), 0, axis.inputs - 1),
          std::clamp(int(std::ceil(position)), 0, axis.inputs - 1), position - below};
}

// Shrinking stretches the filter, which is what removes the aliasing.
double stretch_of(Axis axis) { return std::max(axis.scale, 1.0); }
double centre_of(Axis axis, int output) { return (output + 0.5) * axis.scale; }

double filter_weight(Method method, double distance) {
  if (method == Method::bilinear)
    return std::max(1 - distance, 0.0);
  if (distance < 1)
    return (1.5 * distance - 2.5) * distance * distance + 1;
  return distance < 2 ? ((-0.5 * distance + 2.5) * distance - 4) * distance + 2 : 0;
}

Range filter_inputs(Axis axis, int output) {
  const double reach = (axis.method == Method::bicubic ? 2 : 1) * stretch_of(axis);
  const double centre = centre_of(axis, output);
  return {std::max(int(centre - reach + 0.5), 0), std::min(int(centre + reach + 0.5), axis.inputs)};
}

Range inputs_of(Axis axis, int output) {
  if (is_antialiased(axis.method))
    return filter_inputs(axis, output);
  const Lerp lerp = lerp_at(axis, output);
  return {lerp.near, lerp.far + 1};
}

Range inputs_of(Axis axis) {
  return {inputs_of(axis, axis.begin).begin, inputs_of(axis, axis.begin + axis.count - 1).end};
}

std::pair<Axis, Axis> axes(const Resizing &resize, Rect wanted) {
  return {{resize.method, resize.input.height, resize.output.height, wanted.top, wanted.height},
          {resize.method, resize.input.width, resize.output.width, wanted.left, wanted.width}};
}

int round_up(int value, int multiple) { return (value + multiple - 1) / multiple * multiple; }

// Kernels::filter_across for many bands. Unweighted taps may lie beyond a Buffer's slack.
void filter_bands_across(const Image &from, const FixedTaps &taps, const Image &to) {
  const size_t channels = from.channels;
  std::array<int32_t, max_channels> sums;
  for (int y = 0; y < to.size.height; ++y)
    for (size_t x = 0; x < size_t(to.size.width); ++x) {
      std::fill_n(sums.begin(), channels, 1 << (taps.fraction_bits - 1));
      for (int k = 0; k < taps.count; ++k)
        if (const int weight = taps.weights[x * taps.count + k]) {
          const uint8_t *in = from.row(y) + (taps.first[x] + k) * channels;
          for (size_t c = 0; c < channels; ++c)
            sums[c] += in[c] * weight;
        }
      uint8_t *out = to.row(y) + x * channels;
      for (size_t c = 0; c < channels; ++c)
        out[c] = uint8_t(std::clamp(sums[c] >> taps.fraction_bits, 0, 255));
    }
}

template <typename T>
void lerp_values_across(const T *row, int channels, std::span<const Lerp> lerps, float *out) {
  for (const Lerp lerp : lerps)
    for (int c = 0; c < channels; ++c) {
      const float near = row[lerp.near * channels + c];
      *out++ = near + (row[lerp.far * channels + c] - near) * lerp.fraction;
    }
}

} // namespace

static int nearest_input(const Resizer::Axis &axis, int output) {
  return int((2 * int64_t(axis.begin + output) + 1) * axis.inputs / (2 * int64_t(axis.outputs)));
}

static void copy_nearest(const Image &source, Resizer::Axis down, Resizer::Axis across,
                         const Image &result) {
  const size_t pixel = source.pixel_bytes();
  std::vector<size_t> offsets(across.count);
  for (int x = 0; x < across.count; ++x)
    offsets[x] = (nearest_input(across, x) - nearest_input(across, 0)) * pixel;
  for (int y = 0; y < down.count; ++y) {
    const uint8_t *in = source.row(nearest_input(down, y) - nearest_input(down, 0));
    uint8_t *out = result.row(y);
    for (const size_t offset : offsets)
      out = std::copy_n(in + offset, pixel, out);
  }
}

Rect resize_source(const Resizing &resize, Rect wanted) {
  const auto [down, across] = axes(resize, wanted);
  if (resize.method == Method::nearest) {
    const int top = nearest_input(down, 0), left = nearest_input(across, 0);
    return {top, left, nearest_input(down, down.count - 1) + 1 - top,
            nearest_input(across, across.count - 1) + 1 - left};
  }
  const Range rows = inputs_of(down), columns = inputs_of(across);
  return {rows.begin, columns.begin, rows.end - rows.begin, columns.end - columns.begin};
}

Image Resizer::run(const Image &source, const Resizing &resize, Rect wanted, Buffer &out) {
  const auto [down, across] = axes(resize, wanted);
  const Depth depth = is_tensorflows(resize.method) ? Depth::float32 : source.depth;
  const Image result = Image::in(out, {wanted.size(), source.channels, depth});
  if (resize.method == Method::nearest)
    copy_nearest(source, down, across, result);
  else if (is_tensorflows(resize.method))
    interpolate(source, down, across, result);
  else if (source.depth == Depth::uint8)
    filter_bytes(source, down, across, result);
  else
    filter_floats(source, down, across, result);
  return result;
}

void Resizer::find_taps(Axis axis, int multiple) {
  const Range held = inputs_of(axis);
  int widest = 0;
  for (int i = 0; i < axis.count; ++i) {
    const Range range = filter_inputs(axis, axis.begin + i);
    widest = std::max(widest, range.end - range.begin);
  }
  taps_.count = round_up(widest, multiple);
  taps_.first.resize(axis.count);
  taps_.weights.assign(size_t(axis.count) * taps_.count, 0);

  const double squeeze = 1 / stretch_of(axis);
  for (int i = 0; i < axis.count; ++i) {
    const Range range = filter_inputs(axis, axis.begin + i);
    const double centre = centre_of(axis, axis.begin + i);
    // Starting early near the end keeps even the unweighted taps close to the pixels held.
    const int first = std::max(std::min(range.begin, held.end - taps_.count), held.begin);
    taps_.first[i] = first - held.begin;
    const std::span weights(&taps_.weights[size_t(i) * taps_.count + (range.begin - first)],
                            size_t(range.end - range.begin));
    double total = 0;
    for (int x = range.begin; x < range.end; ++x)
      total += weights[x - range.begin] =
          filter_weight(axis.method, std::abs(x + 0.5 - centre) * squeeze);
    for (double &weight : weights)
      weight /= total;
  }
}

// A weight is below 2 / stretch, so this many fraction bits fill an int16 without overflowing it.
void Resizer::fix_taps(Axis axis) {
  find_taps(axis, 4);
  fixed_.count = taps_.count;
  fixed_.fraction_bits = std::min(14 + std::ilogb(stretch_of(axis)), 22);
  fixed_.first = taps_.first;
  fixed_.first.resize(round_up(axis.count, 4), 0);
  fixed_.weights.assign(fixed_.first.size() * fixed_.count, 0);
  const double one = 1 << fixed_.fraction_bits;
  for (size_t i = 0; i < taps_.weights.size(); ++i)
    fixed_.weights[i] = int16_t(taps_.weights[i] * one + std::copysign(0.5, taps_.weights[i]));
}

// Across first, rounding in between, as Pillow does.
void Resizer::filter_bytes(const Image &source, Axis down, Axis across, const Image &result) {
  const Kernels &kernel = kernels();
  const Shape shape{{source.size.height, across.count}, source.channels};
  const size_t stride = shape.row_bytes() + 16;
  const Image narrowed{shape, between_.reserve(stride * shape.size.height), stride};
  fix_taps(across);
  if (source.channels > colour_channels)
    filter_bands_across(source, fixed_, narrowed);
  else
    kernel.filter_across(source, fixed_, narrowed);

  fix_taps(down);
  rows_.resize(fixed_.count);
  for (int y = 0; y < down.count; ++y) {
    const int16_t *weights = &fixed_.weights[size_t(y) * fixed_.count];
    // Enlarging weighs only two rows, and the padding need not be read.
    int count = fixed_.count;
    while (count > 2 && !weights[count - 1] && !weights[count - 2])
      count -= 2;
    for (int k = 0; k < count; ++k)
      rows_[k] = narrowed.row(std::min(fixed_.first[y] + k, shape.size.height - 1));
    kernel.filter_down(std::span(rows_).first(count), weights, fixed_.fraction_bits,
                       {result.row(y), result.row_bytes()});
  }
}

void Resizer::filter_floats(const Image &source, Axis down, Axis across, const Image &result) {
  const int channels = source.channels;
  const Image narrowed =
      Image::in(between_, {{source.size.height, across.count}, channels, Depth::float32});
  // Unweighted taps are passed over, or they would spread a stored NaN beyond the filter.
  const auto blend = [&](int output, const float *first, size_t step) {
    double sum = 0;
    for (int k = 0; k < taps_.count; ++k)
      if (const double weight = taps_.weights[size_t(output) * taps_.count + k])
        sum += weight * first[(taps_.first[output] + k) * step];
    return float(sum);
  };

  find_taps(across, 1);
  for (int y = 0; y < source.size.height; ++y)
    for (int x = 0; x < across.count; ++x)
      for (int c = 0; c < channels; ++c)
        narrowed.row<float>(y)[x * channels + c] = blend(x, source.row<float>(y) + c, channels);
  find_taps(down, 1);
  for (int y = 0; y < down.count; ++y)
    for (size_t i = 0; i < result.row_values(); ++i)
      result.row<float>(y)[i] = blend(y, narrowed.row<float>(0) + i, narrowed.row_values());
}

void Resizer::interpolate(const Image &source, Axis down, Axis across, const Image &result) {
  const int top = inputs_of(down).begin, left = inputs_of(across).begin;
  lerps_.resize(across.count);
  for (int x = 0; x < across.count; ++x) {
    const Lerp lerp = lerp_at(across, across.begin + x);
    lerps_[x] = {lerp.near - left, lerp.far - left, lerp.near == lerp.far ? 0 : lerp.fraction};
  }

  // Neighbouring rows differ in parity, so two slots hold any pair and keep it for the next one.
  const size_t values = result.row_values(), slot_values = values + 1;
  float *slots = reinterpret_cast<float *>(between_.reserve(2 * slot_values * sizeof(float)));
  int held[2] = {-1, -1};
  const auto narrowed = [&](int y) {
    float *slot = slots + y % 2 * slot_values;
    if (std::exchange(held[y % 2], y) == y)
      return slot;
    if (source.depth != Depth::uint8)
      lerp_values_across(source.row<float>(y), source.channels, lerps_, slot);
    else if (source.channels > colour_channels)
      lerp_values_across(source.row(y), source.channels, lerps_, slot);
    else
      kernels().lerp_across(source.row(y), source.channels, lerps_, slot);
    return slot;
  };

  for (int y = 0; y < down.count; ++y) {
    const Lerp lerp = lerp_at(down, down.begin + y);
    // Rows that lie far apart are more than the CPU will foresee.
    const Lerp next = lerp_at(down, down.begin + std::min(y + 1, down.count - 1));
    for (size_t at = 0; at < source.row_bytes(); at += 64) {
      __builtin_prefetch(source.row(next.near - top) + at);
      __builtin_prefetch(source.row(next.far - top) + at);
    }
    const float *near = narrowed(lerp.near - top), *far = narrowed(lerp.far - top);
    float *out = result.row<float>(y);
    for (size_t i = 0; i < values; ++i)
      out[i] = near[i] + (far[i] - near[i]) * lerp.fraction;
  }
}

} // namespace tonearm
