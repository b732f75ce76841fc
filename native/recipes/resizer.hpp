// Resizing of any part of an image, with the pixels that resizing all of it would give.
#pragma once

#include "base/image.hpp"
#include "kernels/kernels.hpp"

namespace tonearm {

// Pillow's two antialiased filters, TensorFlow's two bilinears, and the nearest pixel centre.
enum class Method { bilinear, bicubic, tf1, tf2, nearest };

inline bool is_antialiased(Method method) { return method <= Method::bicubic; }
inline bool is_tensorflows(Method method) { return method == Method::tf1 || method == Method::tf2; }

// The sizes are those of the whole image.
struct Resizing {
  Size input, output;
  Method method;
};

// The part of the input that `wanted`, a part of the output, depends on.
Rect resize_source(const Resizing &resize, Rect wanted);

class Resizer {
public:
  // `source` holds the pixels of resize_source(). TensorFlow's filters give float32, and the
  // others keep the depth.
  Image run(const Image &source, const Resizing &resize, Rect wanted, Buffer &out);

  // One axis of the job: outputs [begin, begin + count) of `outputs`, from `inputs`.
  struct Axis {
    Method method;
    int inputs, outputs, begin, count;
    double scale = double(inputs) / outputs;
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
