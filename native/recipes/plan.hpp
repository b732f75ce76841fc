// Runs a recipe on one image: draw the steps, decode only what they need, apply them.
#pragma once

#include "codecs/input_image.hpp"
#include "recipes/instruction.hpp"
#include "recipes/route.hpp"

namespace tonearm {

struct RenderPlan {
  // The instructions, split wherever a user's function comes between them.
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
};

// Runs a plan on one thread. Each result is valid until the next call.
class Renderer {
public:
  Renderer(const RenderPlan &plan, PythonCallbacks &callbacks)
      : plan_(plan), callbacks_(callbacks) {}

  // The part of the image that the recipe reads. See Jpeg::decode for `reduction`.
  struct Need {
    Rect window;
    int reduction = 1;
    // The size of the result, or of what the first user function is given.
    Size size;
  };

  // Draws the sample's steps, from the image's size and its stored `boxes` alone.
  Need prepare(const InputImage &input, uint64_t sample_key, std::span<const Box> boxes = {});
  Need need() const { return need_; }
  // These two describe the prepared sample, of a plan that has no user function.
  void trace(const InputImage &input, Trace &trace) const;
  Steps steps_for_pair(const InputImage &input, Size stored_pair, bool with_values) const;
  const RenderPlan &plan() const { return plan_; }
  Canvas &render(const Image &needed);
  // The whole image at `size`, on the scale of bytes.
  Canvas &display(const Image &whole, Size size);

private:
  void draw(size_t run, Size size);
  void run_stages();
  void run_on_whole(const Image &image);

  const RenderPlan &plan_;
  PythonCallbacks &callbacks_;
  uint64_t sample_key_ = 0;
  Need need_;
  Steps steps_;
  // Once the image is upright.
  std::vector<Box> boxes_;
  std::vector<Stage> stages_;
  Canvas canvas_;
};

} // namespace tonearm
