// Five bytes that choose a window and the options, then a JPEG. Our decoder must give libjpeg's
// pixels, from the top and from seek points, or else find damage.
#include "base/cpu.hpp"
#include "codecs/examine.hpp"
#include "target.hpp"

namespace tonearm {

struct SeekPointsInMemory final : SeekPointStore {
  size_t room_for(Bytes) const override { return room; }
  Bytes read(Bytes) override { return points; }
  void write(Bytes, Bytes stored) override {
    require(stored.size() <= room);
    points.assign(stored.begin(), stored.end());
  }

  size_t room = 0;
  std::vector<uint8_t> points;
};

// Every pixel, as RGB, or nothing for a bad file.
std::optional<std::string> outcome(Bytes encoded, Rect window, JpegOptions options,
                                   BaselineDecoder *baseline) {
  try {
    Buffer buffer;
    const Image image = Jpeg(encoded).decode(window, options, buffer, baseline).pixels;
    std::string pixels;
    for (int y = 0; y < image.size.height; ++y)
      for (size_t i = 0; i < image.row_bytes(); ++i)
        pixels.append(image.channels == 1 ? 3 : 1, char(image.row(y)[i]));
    return pixels;
  } catch (const BadRecord &) {
    return std::nullopt;
  }
}

bool is_refused(Bytes encoded) {
  try {
    Examiner().examine(encoded);
    return false;
  } catch (const BadRecord &) {
    return true;
  }
}

void compare_with_libjpeg(Bytes encoded, Rect window, JpegOptions options, uint8_t choice) {
  static BaselineDecoder baseline;
  static SeekPointsInMemory store;
  baseline.keep_seek_points_in(&store);
  store.room = 4 * choice;
  store.points.clear();

  // An earlier epoch saw a window further up, so the points must be extended.
  outcome(encoded, {window.top / 2, 0, 1, 1}, options, &baseline);
  const auto ours = outcome(encoded, window, options, &baseline);
  const auto libjpegs = outcome(encoded, window, options, nullptr);
  require(!ours || !libjpegs || ours == libjpegs);
  // What `pack` accepts must load, whatever the window.
  require(ours || is_refused(encoded));
  require(outcome(encoded, window, options, &baseline) == ours);

  // The store's checksum keeps out wrong points. Any that passed it must still be safe to use.
  if (!store.points.empty()) {
    store.points[encoded.size() % store.points.size()] ^= encoded[encoded.size() / 2];
    outcome(encoded, window, options, &baseline);
  }
}

void examine(Bytes input) {
  if (input.size() < 6)
    return;
  const int options = input[4];
  cpu::allow_vector_code(options < 128   ? cpu::VectorCode::avx512
                         : options < 224 ? cpu::VectorCode::avx2
                                         : cpu::VectorCode::none);
  NoCallbacks callbacks;
  read_header(input.subspan(5));
  InputImage image({options & 1 ? 1 : 3, bool(options & 2), bool(options & 4), true}, callbacks);
  image.open_encoded(input.subspan(5));
  const int reduction = image.may_reduce() ? 1 << (options >> 3 & 3) : 1;
  const int height = (image.size().height + reduction - 1) / reduction;
  const int width = (image.size().width + reduction - 1) / reduction;
  const int top = input[0] * height / 256, left = input[1] * width / 256;
  const Rect window{top, left, input[2] * (height - top) / 256 + 1,
                    input[3] * (width - left) / 256 + 1};
  if (image.may_reduce())
    compare_with_libjpeg(input.subspan(5), window,
                         {options & 1 ? 1 : 3, bool(options & 2), reduction}, input[0] ^ input[3]);
  const Image pixels = image.read(window, reduction);
  require(pixels.size == window.size());
  sum_of(pixels);
  sum_of(image.whole());
}

} // namespace tonearm
