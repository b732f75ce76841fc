// Resizing of any part of a picture, with the pixels that resizing all of it would give.
#pragma once

#include "kernels/kernels.hpp"
#include "recipes/steps.hpp"

namespace tonearm {

// The part of the input that `wanted`, a part of the output, depends on.
Rect resize_source(const step::Resize &resize, Size input, Rect wanted);

class Resizer {
public:
  // `source` holds the pixels of resize_source(). Pillow's filters keep uint8, and
  // TensorFlow's give float32.
  Image run(const Image &source, const step::Resize &resize, Size input, Rect wanted, Buffer &out);

  // One axis of the job: outputs [begin, begin + count) of `outputs`, from `inputs`.
  struct Axis {
    Method method;
    int inputs, outputs, begin, count;
  };

private:
  // Output i blends `count` inputs from first[i], some of them with no weight.
  struct Taps {
    int count = 0;
    std::vector<int> first;
    std::vector<double> weights;
  };

  void find_taps(Axis axis, int multiple);
  void fix_taps(Axis axis);
  void filter_bytes(const Image &source, Axis down, Axis across, const Image &result);
  void filter_floats(const Image &source, Axis down, Axis across, const Image &result);
  void interpolate(const Image &source, Axis down, Axis across, const Image &result);

  Taps taps_;
  FixedTaps fixed_;
  std::vector<Lerp> lerps_;
  std::vector<const uint8_t *> rows_;
  Buffer between_;
};

} // namespace tonearm
