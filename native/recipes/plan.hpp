// Runs a recipe on one image: draw the steps, decode only what they need, apply them.
#pragma once

#include "codecs/input_image.hpp"
#include "recipes/instruction.hpp"
#include "recipes/joins.hpp"
#include "recipes/route.hpp"

namespace tonearm {

struct RenderPlan {
  // The instructions, split wherever one of `joins` comes between them.
  std::vector<std::vector<Instruction>> runs{1};
  DecodeOptions decode;
  // The number by which Python knows this plan's first function.
  int first_function = 0;
  std::optional<Depth> cast;
  Method display_method = Method::bilinear;
  // Tests turn this off to run each op alone on the whole image.
  bool fused = true;
  // Detectors refuse to train on a box with no area.
  bool drops_empty_boxes = false;
  std::vector<Join> joins{};

  // A mosaic is always the first join.
  bool has_mosaic() const {
    return !joins.empty() && std::holds_alternative<join::Mosaic>(joins[0]);
  }
};

// Runs a plan's instructions on one thread, a run at a time. Each result is left in canvas().
class Renderer {
public:
  explicit Renderer(const RenderPlan &plan) : plan_(plan) {}

  // The part of the image that the recipe reads. See Jpeg::decode for `reduction`.
  struct Need {
    Rect window;
    int reduction = 1;
    // The size of the first run's result.
    Size size;
  };

  // Draws the first run's steps, from the image's size and `inputs` alone, whose boxes are as they
  // are stored. With a tile, the run gives only the part of the image that the mosaic shows.
  Need prepare(const InputImage &input, uint64_t sample_key, const DrawInputs &inputs = {},
               const Tile *tile = nullptr);
  Need need() const { return need_; }
  void render(const Image &needed);
  // A later run, on what the join before it gave.
  void render_run(size_t run, const Image &image, uint64_t sample_key);
  // Brings the result to another size, at its bottom and right. This counts as a run of its own.
  void crop_or_pad(Size size);
  Canvas &canvas() { return canvas_; }

  // These describe the latest run. `input` is the image that the first one read.
  void trace(const InputImage &input, Trace &trace) const;
  Steps steps_for_pair(const InputImage &input, Size stored_pair, bool with_values) const;
  bool is_last_run() const { return run_ == plan_.joins.size(); }
  const std::optional<Tile> &tile() const { return tile_; }
  Rect tile_area() const { return tile_area_; }

  const RenderPlan &plan() const { return plan_; }
  // The whole image at `size`, on the scale of bytes.
  Canvas &display(const Image &whole, Size size);

private:
  void draw(Size size);
  void run_stages();
  void run_on_whole(const Image &image);

  const RenderPlan &plan_;
  size_t run_ = 0;
  uint64_t sample_key_ = 0;
  Size bucket_;
  // What the latest run began with, unless that was the stored image.
  std::optional<Size> given_;
  std::optional<Tile> tile_;
  Rect tile_area_;
  Need need_;
  Steps steps_;
  // Once the image is upright.
  std::vector<Box> boxes_;
  std::vector<Stage> stages_;
  Canvas canvas_;
};

} // namespace tonearm
