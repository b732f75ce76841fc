// Reads a record's boxes and keypoints, in the pixels of its stored image.
#pragma once

#include "targets/numbers.hpp"

namespace tonearm {

enum class BoxFormat { xyxy, yxyx, xywh, cxcywh };

struct BoxLayout {
  NumberSource source;
  BoxFormat format = BoxFormat::xyxy;
};

struct PointLayout {
  NumberSource source;
  // The points of an image, or of each object.
  size_t count = 0;
  // Whether each point has a third value, which is zero for one that is not labelled.
  bool has_visibility = false;
  bool y_first = false;
  // The point that takes each one's place in a mirrored image. Empty if they stay.
  std::vector<size_t> mirrored;
};

struct Keypoint {
  Point point;
  float visibility;
};

std::vector<Box> read_boxes(const BoxLayout &layout, Record &record, Size input, Buffer &scratch);

// `layout.count` of them for each of the `owners`, which are objects or the one image.
std::vector<Keypoint> read_keypoints(const PointLayout &layout, size_t owners, Record &record,
                                     Size input, Buffer &scratch);

} // namespace tonearm
