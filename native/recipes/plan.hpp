// Runs a recipe on one picture: draw the steps, decode only what they need, apply them.
#pragma once

#include "codecs/picture.hpp"
#include "recipes/canvas.hpp"

namespace tonearm {

struct Plan {
  // The native ops, split wherever a user's function comes between them.
  std::vector<std::vector<Op>> runs{1};
  DecodeOptions decode;
  Method display_method = Method::bilinear;
  // Tests turn this off to run each op alone on the whole picture.
  bool fused = true;
};

// One thread's means of running a plan. Each result is valid until the next call.
class Renderer {
public:
  Renderer(const Plan &plan, Host &host) : plan_(plan), host_(host) {}

  Canvas &render(Picture &picture, uint64_t sample_key);
  // The whole picture at `size`, in bytes.
  Canvas &display(Picture &picture, Size size);

private:
  void draw(size_t run, Size size, uint64_t sample_key);
  void run_stages();
  void run_on_whole(const Image &image);

  const Plan &plan_;
  Host &host_;
  std::vector<Step> steps_;
  std::vector<Stage> stages_;
  Canvas canvas_;
};

} // namespace tonearm
