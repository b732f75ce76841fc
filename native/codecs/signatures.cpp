#include "codecs/signatures.hpp"

#include "codecs/jpeg/jpeg.hpp"
#include "codecs/png/png.hpp"
#include "codecs/webp.hpp"

namespace tonearm {
namespace {

using namespace std::string_view_literals;

bool is_tiff(std::string_view text) {
  return text.starts_with("II*\0"sv) || text.starts_with("II+\0"sv) ||
         text.starts_with("MM\0*"sv) || text.starts_with("MM\0+"sv);
}

// Two letters alone could be pixels, so the size of the second header must be a known one.
bool is_bmp(std::string_view text) {
  return text.size() >= 18 && text.starts_with("BM") && text.substr(15, 3) == "\0\0\0"sv &&
         "\x0c\x28\x34\x38\x40\x6c\x7c"sv.find(text[14]) != text.npos;
}

} // namespace

bool has_file_signature(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  return is_jpeg(bytes) || is_png(bytes) || text.starts_with("GIF87a") ||
         text.starts_with("GIF89a") || is_bmp(text) || is_tiff(text) || is_webp(bytes);
}

bool is_surely_file(Bytes bytes) {
  return is_png(bytes) || (is_jpeg(bytes) && as_text(bytes).ends_with("\xFF\xD9"));
}

} // namespace tonearm
