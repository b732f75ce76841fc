// Each kind of target: how it is stored, and how it follows its image through a recipe.
#pragma once

#include <variant>

#include "loading/layout.hpp"
#include "recipes/plan.hpp"
#include "targets/boxes.hpp"
#include "targets/masks.hpp"
#include "targets/pixel_map.hpp"

namespace tonearm {

struct ObjectsLayout {
  BoxLayout boxes;
  std::optional<MaskLayout> masks;
  std::optional<PointLayout> keypoints;
  // An object is dropped if less of its box is left, or a side is shorter.
  double min_visible = 0, min_size = 0;
  size_t max_objects = 0, max_masks = 0;
  // Whether the masks come as the ends of their runs, which take far less memory than pixels.
  bool masks_as_runs = false;
};

struct PairLayout {
  Layout layout;
  int channels = 3;
  // Whether it takes the recipe's fixed changes of value.
  bool with_values = true;
};

using TargetLayout = std::variant<ObjectsLayout, MaskLayout, PointLayout, PairLayout>;

// Where some of a sample's objects come from, and how many there were.
struct Origin {
  // One of the sample's pieces. Below zero, it is Python's number for what a function returned.
  int64_t number;
  size_t count;
};

// One target of one sample, in output pixels. Each kind fills some of it.
struct MovedTarget {
  // Rows of x0, y0, x1 and y1.
  std::vector<float> boxes;
  // Which of the record's `stored_count` objects are left.
  std::vector<int64_t> kept;
  size_t stored_count = 0;
  // `kept` counts through the objects of each of these in turn.
  std::vector<Origin> origins;
  // The share of each object that is left.
  std::vector<double> visible;
  std::vector<float> points;
  std::vector<size_t> points_shape{0};
  std::shared_ptr<uint8_t> pixels;
  size_t pixel_bytes = 0;
  std::vector<size_t> pixels_shape;
  // Nothing for the int32 of a wide mask, or of runs.
  std::optional<Depth> pixels_depth = Depth::uint8;

  bool holds_objects() const { return !origins.empty(); }
  bool has_keypoints() const { return points_shape.size() == 3; }
  Box box(size_t object) const {
    const float *row = &boxes[4 * object];
    return {row[0], row[1], row[2], row[3]};
  }
  // Memory for the pixels. It is refused if a batch of such samples would be over the limit.
  void allocate(size_t bytes, size_t batch_size);
};

// The geometry of the sample in hand, for one view.
class SampleGeometry {
public:
  void begin(const InputImage &input, const Renderer &renderer, size_t batch_size);

  const InputImage &input() const { return *input_; }
  const Renderer &renderer() const { return *renderer_; }
  const Trace &trace() const { return trace_; }
  const PixelMap &pixel_map();
  void allocate(MovedTarget &target, size_t bytes) const { target.allocate(bytes, batch_size_); }

private:
  const InputImage *input_ = nullptr;
  const Renderer *renderer_ = nullptr;
  size_t batch_size_ = 1;
  Trace trace_;
  PixelMap pixel_map_;
  bool has_pixel_map_ = false;
};

// One thread's worker on one target.
class TargetMover {
public:
  virtual ~TargetMover() = default;
  // Once for each record, whose bytes must then stay where they are.
  virtual void read(Record &record, const InputImage &input) = 0;
  // Once for each view.
  virtual MovedTarget move(SampleGeometry &geometry) = 0;
  // For each later run of the recipe, from what the join before it gave.
  virtual MovedTarget follow(const MovedTarget &earlier, SampleGeometry &geometry) = 0;
};

std::unique_ptr<TargetMover> mover_for(const TargetLayout &layout, const DecodeOptions &decode,
                                       PythonCallbacks &callbacks);

} // namespace tonearm
