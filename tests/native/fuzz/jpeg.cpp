// Five bytes that choose a window and the options, then a JPEG. Our reading of its
// coefficients must give libjpeg's pixels, or else find damage.
#include "codecs/examine.hpp"
#include "target.hpp"

namespace tonearm {

// Every pixel, or nothing for a bad file.
std::optional<std::string> outcome(Bytes encoded, Rect window, int options, int reduction,
                                   JpegScan *scan) {
  try {
    Buffer buffer;
    const Image image =
        Jpeg(encoded).decode(window, options & 1 ? 1 : 3, options & 2, reduction, buffer, scan);
    std::string pixels;
    for (int y = 0; y < image.size.height; ++y)
      pixels += as_text({image.row(y), image.row_bytes()});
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

void examine(Bytes input) {
  if (input.size() < 6)
    return;
  const int options = input[4];
  NoCallbacks callbacks;
  Picture picture({options & 1 ? 1 : 3, bool(options & 2), bool(options & 4), true}, callbacks);
  picture.open_encoded(input.subspan(5));
  const int reduction = picture.may_reduce() ? 1 << (options >> 3 & 3) : 1;
  const int height = (picture.size().height + reduction - 1) / reduction;
  const int width = (picture.size().width + reduction - 1) / reduction;
  const int top = input[0] * height / 256, left = input[1] * width / 256;
  const Rect window{top, left, input[2] * (height - top) / 256 + 1,
                    input[3] * (width - left) / 256 + 1};
  if (picture.may_reduce()) {
    static JpegScan scan;
    const auto ours = outcome(input.subspan(5), window, options, reduction, &scan);
    const auto libjpegs = outcome(input.subspan(5), window, options, reduction, nullptr);
    require(!ours || !libjpegs || ours == libjpegs);
    // What `pack` accepts must load, whatever the window.
    if (!ours)
      require(is_refused(input.subspan(5)));
  }
  const Image pixels = picture.read(window, reduction);
  require(pixels.size == window.size());
  sum_of(pixels);
  sum_of(picture.whole());
}

} // namespace tonearm
