#include "targets/movers.hpp"

#include <algorithm>
#include <limits>

namespace tonearm {
namespace {

size_t area_of(Size size) { return size_t(size.height) * size.width; }

// Visits the points of one owner, in their order in the output.
template <typename Visit>
void move_points(const PointLayout &layout, std::span<const Keypoint> stored, const Trace &trace,
                 Visit visit) {
  const bool swaps = !layout.mirrored.empty() && trace.matrix().determinant() < 0;
  for (size_t i = 0; i < layout.count; ++i) {
    const Keypoint &keypoint = stored[swaps ? layout.mirrored.at(i) : i];
    visit(trace.move(keypoint.point), keypoint);
  }
}

void require_at_most(size_t count, size_t most, const char *noun, const char *variable) {
  if (count > most)
    throw BadRecord(FailureKind::over_limit, "it has " + std::to_string(count) + " " + noun +
                                                 ", over the limit of " + std::to_string(most) +
                                                 " (TONEARM_MAX_" + variable + ")");
}

// COCO's runs are of 0 and 1 in turn, from 0, down each column. The last ends at the mask's area.
void append_run_ends(const uint8_t *mask, Size size, std::vector<int32_t> &ends) {
  const size_t first = ends.size(), width = size_t(size.width);
  const uint8_t *const bottom = mask + (size.height - 1) * width;
  for (int x = 0; x < size.width; ++x)
    if (mask[x] != (x ? bottom[x - 1] : 0))
      ends.push_back(x * size.height);
  // Row by row, since most rows are like the one above.
  for (int y = 1; y < size.height; ++y) {
    const uint8_t *const row = mask + y * width, *const above = row - width;
    if (std::equal(above, row, row))
      continue;
    for (int x = 0; x < size.width; ++x)
      if (row[x] != above[x])
        ends.push_back(x * size.height + y);
  }
  std::sort(ends.begin() + first, ends.end());
  ends.push_back(int32_t(area_of(size)));
}

// What a user's function gave has been checked in Python. Memory is read on the strength of this.
void require_fit(bool fits) {
  if (!fits)
    throw std::invalid_argument("a target does not have the form of its layout and its image");
}

class ObjectsMover final : public TargetMover {
public:
  ObjectsMover(const ObjectsLayout &layout, PythonCallbacks &callbacks) : layout_(layout) {
    if (layout.masks)
      masks_.emplace(*layout.masks, callbacks);
  }

  void read(Record &record, const InputImage &input) override {
    const Size size = input.stored_size();
    boxes_ = read_boxes(layout_.boxes, record, size, scratch_);
    require_at_most(boxes_.size(), layout_.max_objects, "objects", "OBJECTS");
    if (layout_.keypoints)
      keypoints_ = read_keypoints(*layout_.keypoints, boxes_.size(), record, size, scratch_);
    if (masks_) {
      require_at_most(boxes_.size(), layout_.max_masks, "masks", "MASKS");
      masks_->find_instances(record, boxes_.size(), size);
    }
  }

  MovedTarget move(SampleGeometry &geometry) override {
    MovedTarget moved = move_boxes(boxes_, {}, geometry);
    moved.stored_count = boxes_.size();
    moved.origins = {{0, boxes_.size()}};
    if (layout_.keypoints)
      move_keypoints(keypoints_, true, geometry.trace(), moved);
    if (masks_ && layout_.masks_as_runs)
      move_runs(geometry, moved);
    else if (masks_)
      move_masks(geometry, moved, [&](size_t object) { return masks_->instance(object); });
    return moved;
  }

  MovedTarget follow(const MovedTarget &earlier, SampleGeometry &geometry) override {
    const Trace &trace = geometry.trace();
    const size_t count = earlier.kept.size(), area = area_of(trace.stored_size());
    std::vector<Box> boxes;
    for (size_t object = 0; object < count; ++object)
      boxes.push_back(earlier.box(object));
    MovedTarget moved = move_boxes(boxes, earlier.visible, geometry);
    if (earlier.has_keypoints()) {
      require_fit(layout_.keypoints &&
                  earlier.points.size() == count * layout_.keypoints->count * 3);
      std::vector<Keypoint> keypoints;
      for (auto at = earlier.points.begin(); at != earlier.points.end(); at += 3)
        keypoints.push_back({{at[0], at[1]}, at[2]});
      move_keypoints(keypoints, false, trace, moved);
    }
    require_fit(!earlier.pixels || earlier.pixel_bytes == count * area);
    if (earlier.pixels && trace.entries().empty() && moved.kept.size() == count) {
      moved.pixels = earlier.pixels;
      moved.pixel_bytes = earlier.pixel_bytes;
      moved.pixels_shape = earlier.pixels_shape;
    } else if (earlier.pixels) {
      move_masks(geometry, moved,
                 [&](size_t object) { return earlier.pixels.get() + object * area; });
    }
    for (int64_t &object : moved.kept)
      object = earlier.kept[object];
    moved.stored_count = earlier.stored_count;
    moved.origins = earlier.origins;
    return moved;
  }

private:
  // `shares` is how much earlier runs left of each object, if there were any.
  MovedTarget move_boxes(std::span<const Box> boxes, std::span<const double> shares,
                         const SampleGeometry &geometry) const {
    const Renderer &renderer = geometry.renderer();
    const auto &tile = renderer.tile();
    const double min_size = tile ? tile->min_size : renderer.is_last_run() ? layout_.min_size : 0;
    const double min_visible = std::max(layout_.min_visible, tile ? tile->min_visible : 0);
    MovedTarget moved;
    for (const auto &[box, object, visible] : geometry.trace().move(boxes)) {
      const double shorter = std::min(box.x1 - box.x0, box.y1 - box.y0);
      const bool is_empty = !(float(box.x0) < float(box.x1) && float(box.y0) < float(box.y1));
      const double before = shares.empty() ? 1 : shares[object];
      if ((renderer.plan().drops_empty_boxes && is_empty) || shorter < min_size || before == 0 ||
          before * visible < min_visible)
        continue;
      moved.kept.push_back(object);
      moved.visible.push_back(before * visible);
      for (const double coordinate : {box.x0, box.y0, box.x1, box.y1})
        moved.boxes.push_back(float(coordinate));
    }
    return moved;
  }

  // As in COCO, a point with no label is at (0, 0), and one that is cut off has no visibility.
  void move_keypoints(std::span<const Keypoint> keypoints, bool are_stored, const Trace &trace,
                      MovedTarget &moved) const {
    const size_t count = layout_.keypoints->count;
    moved.points_shape = {moved.kept.size(), count, 3};
    for (const int64_t object : moved.kept)
      move_points(*layout_.keypoints, keypoints.subspan(object * count), trace,
                  [&](MovedPoint point, const Keypoint &before) {
                    const auto [from, visibility] = before;
                    const bool was_cut_off = !are_stored && (from.x != 0 || from.y != 0);
                    const auto [x, y] = visibility > 0 || was_cut_off ? point.point : Point{0, 0};
                    for (const float value :
                         {float(x), float(y), point.is_visible ? visibility : 0})
                      moved.points.push_back(value);
                  });
  }

  static void move_masks(SampleGeometry &geometry, MovedTarget &moved, auto mask_of) {
    const Size size = geometry.trace().size();
    moved.pixels_shape = {moved.kept.size(), size_t(size.height), size_t(size.width)};
    geometry.allocate(moved, moved.kept.size() * area_of(size));
    uint8_t *out = moved.pixels.get();
    for (const int64_t object : moved.kept) {
      geometry.pixel_map().gather<uint8_t>(mask_of(size_t(object)), 0, out);
      out += area_of(size);
    }
  }

  void move_runs(SampleGeometry &geometry, MovedTarget &moved) {
    const Size size = geometry.trace().size();
    uint8_t *const mask = scratch_.reserve(area_of(size));
    std::vector<int32_t> ends;
    for (const int64_t object : moved.kept) {
      geometry.pixel_map().gather<uint8_t>(masks_->instance(size_t(object)), 0, mask);
      append_run_ends(mask, size, ends);
      // `allocate` refuses this many.
      if (ends.size() * sizeof(int32_t) > limits::batch_bytes)
        break;
    }
    moved.pixels_shape = {ends.size()};
    moved.pixels_depth.reset();
    geometry.allocate(moved, ends.size() * sizeof(int32_t));
    std::ranges::copy(ends, reinterpret_cast<int32_t *>(moved.pixels.get()));
  }

  const ObjectsLayout &layout_;
  std::vector<Box> boxes_;
  std::vector<Keypoint> keypoints_;
  std::optional<MaskReader> masks_;
  Buffer scratch_;
};

class MaskMover final : public TargetMover {
public:
  MaskMover(const MaskLayout &layout, PythonCallbacks &callbacks)
      : layout_(layout), reader_(layout, callbacks) {}

  void read(Record &record, const InputImage &input) override {
    ids_ = reader_.class_ids(record, input.stored_size());
  }

  MovedTarget move(SampleGeometry &geometry) override { return move_ids(ids_, geometry); }

  MovedTarget follow(const MovedTarget &earlier, SampleGeometry &geometry) override {
    const size_t id_bytes = layout_.wide ? sizeof(int32_t) : 1;
    require_fit(earlier.pixel_bytes == area_of(geometry.trace().stored_size()) * id_bytes);
    return geometry.trace().entries().empty() ? earlier : move_ids(earlier.pixels.get(), geometry);
  }

private:
  MovedTarget move_ids(const uint8_t *ids, SampleGeometry &geometry) const {
    return layout_.wide ? move_as<int32_t>(ids, geometry) : move_as<uint8_t>(ids, geometry);
  }

  template <typename Id> MovedTarget move_as(const uint8_t *ids, SampleGeometry &geometry) const {
    const Size size = geometry.trace().size();
    MovedTarget moved;
    moved.pixels_shape = {size_t(size.height), size_t(size.width)};
    if (layout_.wide)
      moved.pixels_depth.reset();
    geometry.allocate(moved, area_of(size) * sizeof(Id));
    geometry.pixel_map().gather(reinterpret_cast<const Id *>(ids), Id(layout_.ignore),
                                reinterpret_cast<Id *>(moved.pixels.get()));
    return moved;
  }

  const MaskLayout &layout_;
  MaskReader reader_;
  const uint8_t *ids_ = nullptr;
};

class PointsMover final : public TargetMover {
public:
  explicit PointsMover(const PointLayout &layout) : layout_(layout) {}

  void read(Record &record, const InputImage &input) override {
    keypoints_ = read_keypoints(layout_, 1, record, input.stored_size(), scratch_);
  }

  MovedTarget move(SampleGeometry &geometry) override {
    return move_keypoints(keypoints_, geometry.trace());
  }

  MovedTarget follow(const MovedTarget &earlier, SampleGeometry &geometry) override {
    require_fit(earlier.points.size() == 2 * layout_.count);
    std::vector<Keypoint> keypoints;
    for (auto at = earlier.points.begin(); at != earlier.points.end(); at += 2)
      keypoints.push_back({{at[0], at[1]}, float(!std::isnan(at[0] + at[1]))});
    return move_keypoints(keypoints, geometry.trace());
  }

private:
  MovedTarget move_keypoints(std::span<const Keypoint> keypoints, const Trace &trace) const {
    MovedTarget moved;
    moved.points_shape = {layout_.count, 2};
    move_points(layout_, keypoints, trace, [&](MovedPoint point, const Keypoint &before) {
      for (const double value : {point.point.x, point.point.y})
        moved.points.push_back(before.visibility > 0 ? float(value)
                                                     : std::numeric_limits<float>::quiet_NaN());
    });
    return moved;
  }

  const PointLayout &layout_;
  std::vector<Keypoint> keypoints_;
  Buffer scratch_;
};

class PairMover final : public TargetMover {
public:
  // The pair is turned as the image is, whatever its own file says.
  PairMover(const PairLayout &layout, const DecodeOptions &decode, PythonCallbacks &callbacks)
      : layout_(layout), pair_({layout.channels, decode.fast_dct}, callbacks) {}

  void read(Record &record, const InputImage &) override {
    about_the_pair([&] { open_image(layout_.layout, record, pair_, scratch_); });
  }

  MovedTarget move(SampleGeometry &geometry) override {
    const Rect window = plan_stages(pair_.size(), geometry);
    about_the_pair([&] { canvas_.begin(pair_.read(window), window); });
    return run_stages(geometry);
  }

  MovedTarget follow(const MovedTarget &earlier, SampleGeometry &geometry) override {
    const std::vector<size_t> &sides = earlier.pixels_shape;
    require_fit(earlier.pixels && sides.size() == 3 && earlier.pixels_depth &&
                sides[2] <= max_channels && earlier.pixel_bytes);
    const Image pair =
        Image::packed({{int(sides[0]), int(sides[1])}, int(sides[2]), *earlier.pixels_depth},
                      earlier.pixels.get());
    const Rect window = plan_stages(pair.size, geometry);
    canvas_.begin(pair.part(window), window);
    return run_stages(geometry);
  }

private:
  // Returns the part of the pair that they read.
  Rect plan_stages(Size size, const SampleGeometry &geometry) {
    const Steps steps =
        geometry.renderer().steps_for_pair(geometry.input(), size, layout_.with_values);
    return find_route(steps, size, true, stages_);
  }

  MovedTarget run_stages(const SampleGeometry &geometry) {
    const Renderer &renderer = geometry.renderer();
    for (const Stage &stage : stages_)
      stage.run(canvas_);

    Shape shape = canvas_.shape();
    if (layout_.with_values && renderer.is_last_run())
      shape.depth = renderer.plan().cast.value_or(shape.depth);
    MovedTarget moved;
    moved.pixels_shape = {size_t(shape.size.height), size_t(shape.size.width),
                          size_t(shape.channels)};
    moved.pixels_depth = shape.depth;
    geometry.allocate(moved, shape.bytes());
    canvas_.write(moved.pixels.get(), shape.depth, false);
    return moved;
  }

  // Or the message would seem to be about the image.
  template <typename Work> void about_the_pair(Work work) const {
    try {
      work();
    } catch (const BadRecord &failure) {
      throw BadRecord(FailureKind::annotation,
                      "its paired image cannot be read: " + std::string(failure.what()));
    }
  }

  const PairLayout &layout_;
  InputImage pair_;
  Canvas canvas_;
  std::vector<Stage> stages_;
  Buffer scratch_;
};

} // namespace

void SampleGeometry::begin(const InputImage &input, const Renderer &renderer, size_t batch_size) {
  input_ = &input;
  renderer_ = &renderer;
  batch_size_ = batch_size;
  renderer.trace(input, trace_);
  has_pixel_map_ = false;
}

const PixelMap &SampleGeometry::pixel_map() {
  if (!has_pixel_map_)
    pixel_map_.build(trace_);
  has_pixel_map_ = true;
  return pixel_map_;
}

void MovedTarget::allocate(size_t bytes, size_t batch_size) {
  if (bytes > limits::batch_bytes / batch_size)
    throw UnsupportedRecord(FailureKind::over_limit, "a batch of " + std::to_string(batch_size) +
                                                         " targets of " + std::to_string(bytes) +
                                                         " bytes is " + limits::over_batch_bytes());
  pixels.reset(new uint8_t[bytes + Buffer::slack], std::default_delete<uint8_t[]>());
  pixel_bytes = bytes;
}

std::unique_ptr<TargetMover> mover_for(const TargetLayout &layout, const DecodeOptions &decode,
                                       PythonCallbacks &callbacks) {
  struct Maker {
    using Made = std::unique_ptr<TargetMover>;
    const DecodeOptions &decode;
    PythonCallbacks &callbacks;

    Made operator()(const ObjectsLayout &l) { return std::make_unique<ObjectsMover>(l, callbacks); }
    Made operator()(const MaskLayout &l) { return std::make_unique<MaskMover>(l, callbacks); }
    Made operator()(const PointLayout &l) { return std::make_unique<PointsMover>(l); }
    Made operator()(const PairLayout &l) {
      return std::make_unique<PairMover>(l, decode, callbacks);
    }
  };
  return std::visit(Maker{decode, callbacks}, layout);
}

} // namespace tonearm
