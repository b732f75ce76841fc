#include "targets/numbers.hpp"

#include <sstream>

namespace tonearm {
namespace {

std::vector<double> unpack(Bytes bytes, const NumberSource &source, Buffer &scratch) {
  Number number = source.number;
  if (source.wrapping == Wrapping::tensor) {
    const Tensor tensor = parse_tensor(bytes);
    if (!tensor.number)
      throw BadRecord(FailureKind::annotation, "the tensor under '" + source.keys[0] + "' is text");
    bytes = tensor.content;
    number = *tensor.number;
  }
  const size_t count = bytes.size() / bytes_of(number);
  if (bytes.size() % bytes_of(number) || count > size_t(limits::image_pixels))
    throw BadRecord(FailureKind::annotation,
                    "the bytes under '" + source.keys[0] + "' are not a list of numbers");
  if (count == 0)
    return {};
  const Image row = read_raw({bytes, {number}, {1, int(count)}, 1}, scratch);
  if (row.depth == Depth::uint8)
    return {row.data, row.data + count};
  return {row.row<float>(0), row.row<float>(0) + count};
}

std::vector<double> numbers_under(const std::string &key, const NumberSource &source,
                                  Record &record, Buffer &scratch) {
  const Feature &feature = record.get(key);
  std::vector<double> values(feature.floats.begin(), feature.floats.end());
  values.insert(values.end(), feature.ints.begin(), feature.ints.end());
  for (const Bytes bytes : feature.strings) {
    const std::vector<double> unpacked = unpack(bytes, source, scratch);
    values.insert(values.end(), unpacked.begin(), unpacked.end());
  }
  return values;
}

std::string describe(Point point) {
  std::ostringstream text;
  text << "(" << point.x << ", " << point.y << ")";
  return text.str();
}

} // namespace

std::vector<double> read_rows(const NumberSource &source, size_t width, Record &record,
                              Buffer &scratch) {
  std::vector<double> first = numbers_under(source.keys.at(0), source, record, scratch);
  if (source.keys.size() == 1) {
    if (first.size() % width)
      throw BadRecord(FailureKind::annotation, "it has " + std::to_string(first.size()) +
                                                   " values under '" + source.keys[0] +
                                                   "', which is not a multiple of " +
                                                   std::to_string(width));
    return first;
  }
  std::vector<double> rows(first.size() * width);
  for (size_t column = 0; column < width; ++column) {
    const std::string &key = source.keys.at(column);
    const std::vector<double> values = column ? numbers_under(key, source, record, scratch) : first;
    if (values.size() != first.size())
      throw BadRecord(FailureKind::annotation,
                      "its lists have unequal lengths: " + std::to_string(first.size()) +
                          " under '" + source.keys[0] + "', and " + std::to_string(values.size()) +
                          " under '" + key + "'");
    for (size_t row = 0; row < values.size(); ++row)
      rows[row * width + column] = values[row];
  }
  return rows;
}

std::string naming(const char *noun, size_t number, const NumberSource &source) {
  return std::string(noun) + " " + std::to_string(number) + " under '" + source.keys[0] + "' ";
}

void require_plausible(std::span<const Point> points, size_t points_a_row, const char *noun,
                       const NumberSource &source, Size input) {
  bool all_within_one = true, has_fraction = false;
  for (size_t i = 0; i < points.size(); ++i) {
    const auto [x, y] = points[i];
    // Written so that NaN fails too. A point may lie outside by as much as the image's size.
    if (!(std::abs(x / input.width - 0.5) <= 1.5 && std::abs(y / input.height - 0.5) <= 1.5)) {
      const Point stored = source.normalized ? Point{x / input.width, y / input.height} : points[i];
      throw BadRecord(
          FailureKind::annotation,
          naming(noun, i / points_a_row, source) + "is at " + describe(stored) +
              ", far outside the " + describe(input) + " image" +
              (source.normalized ? ". If these are pixels, pass normalized=False" : ""));
    }
    all_within_one &= x <= 1.05 && y <= 1.05;
    has_fraction |= x != std::floor(x) || y != std::floor(y);
  }
  if (!source.normalized && all_within_one && has_fraction &&
      std::min(input.height, input.width) > 4)
    throw BadRecord(
        FailureKind::annotation,
        "the coordinates under '" + source.keys[0] +
            "' all lie in the first pixel. If they are fractions, pass normalized=True");
}

} // namespace tonearm
