#include "targets/boxes.hpp"

namespace tonearm {
namespace {

Box corners_of(std::span<const double, 4> row, BoxFormat format) {
  const double a = row[0], b = row[1], c = row[2], d = row[3];
  switch (format) {
  case BoxFormat::xyxy:
    return {a, b, c, d};
  case BoxFormat::yxyx:
    return {b, a, d, c};
  case BoxFormat::xywh:
    return {a, b, a + c, b + d};
  case BoxFormat::cxcywh:
    return {a - c / 2, b - d / 2, a + c / 2, b + d / 2};
  }
  throw std::invalid_argument("there is no such box format");
}

Matrix to_pixels(const NumberSource &source, Size input) {
  return source.normalized ? Matrix::scale(input.width, input.height) : Matrix();
}

} // namespace

std::vector<Box> read_boxes(const BoxLayout &layout, Record &record, Size input, Buffer &scratch) {
  const std::vector<double> rows = read_rows(layout.source, 4, record, scratch);
  const Matrix scale = to_pixels(layout.source, input);
  std::vector<Point> corners;
  for (size_t at = 0; at < rows.size(); at += 4) {
    const Box stored = corners_of(std::span(rows).subspan(at).first<4>(), layout.format);
    corners.push_back(scale({stored.x0, stored.y0}));
    corners.push_back(scale({stored.x1, stored.y1}));
  }
  require_plausible(corners, 2, "object", layout.source, input);

  std::vector<Box> boxes;
  for (size_t at = 0; at < corners.size(); at += 2) {
    const Box box{corners[at].x, corners[at].y, corners[at + 1].x, corners[at + 1].y};
    if (box.x0 > box.x1 || box.y0 > box.y1)
      throw BadRecord(FailureKind::annotation,
                      naming("object", at / 2, layout.source) +
                          "has an inverted box, which ends before it begins");
    boxes.push_back(box);
  }
  return boxes;
}

std::vector<Keypoint> read_keypoints(const PointLayout &layout, size_t owners, Record &record,
                                     Size input, Buffer &scratch) {
  const size_t width = layout.has_visibility ? 3 : 2;
  const std::vector<double> rows = read_rows(layout.source, width, record, scratch);
  if (rows.size() != owners * layout.count * width)
    throw BadRecord(FailureKind::annotation,
                    "it has " + std::to_string(rows.size() / width) + " points under '" +
                        layout.source.keys[0] + "', where " +
                        std::to_string(owners * layout.count) + " are expected");
  const Matrix scale = to_pixels(layout.source, input);
  std::vector<Keypoint> keypoints;
  std::vector<Point> points;
  for (size_t at = 0; at < rows.size(); at += width) {
    const Point stored =
        layout.y_first ? Point{rows[at + 1], rows[at]} : Point{rows[at], rows[at + 1]};
    // For a point that is not labelled, the Object Detection API writes NaN, and others (-1, -1).
    const bool is_absent =
        std::isnan(stored.x) || std::isnan(stored.y) || (stored.x == -1 && stored.y == -1);
    const float visibility = is_absent ? 0 : layout.has_visibility ? float(rows[at + 2]) : 2;
    keypoints.push_back({scale(stored), visibility});
    points.push_back(visibility > 0 ? keypoints.back().point : Point{0, 0});
  }
  require_plausible(points, 1, "point", layout.source, input);
  return keypoints;
}

} // namespace tonearm
