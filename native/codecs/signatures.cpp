#include "codecs/signatures.hpp"

#include "codecs/jpeg/jpeg.hpp"
#include "codecs/png/png.hpp"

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

// Zero for a number that lies outside the file.
uint64_t tiff_number(Bytes file, uint64_t offset, size_t size) {
  if (offset > file.size() || size > file.size() - offset)
    return 0;
  uint64_t value = 0;
  for (size_t i = 0; i < size; ++i)
    value = value << 8 | file[offset + (file[0] == 'M' ? i : size - 1 - i)];
  return value;
}

uint64_t tiff_bits_per_sample(Bytes file) {
  constexpr uint64_t bits_tag = 258, max_entries = 512;
  const bool is_big_tiff = tiff_number(file, 2, 2) == '+';
  const size_t word = is_big_tiff ? 8 : 4, count_size = is_big_tiff ? 8 : 2;
  const uint64_t directory = tiff_number(file, word, word);
  const uint64_t entries = std::min(tiff_number(file, directory, count_size), max_entries);
  for (uint64_t number = 0; number < entries; ++number) {
    const uint64_t entry = directory + count_size + number * (4 + 2 * word);
    if (tiff_number(file, entry, 2) != bits_tag)
      continue;
    const uint64_t value = entry + 4 + word;
    const bool is_inline = tiff_number(file, entry + 4, word) <= word / 2;
    return tiff_number(file, is_inline ? value : tiff_number(file, value, word), 2);
  }
  return 1;
}

} // namespace

bool has_file_signature(Bytes bytes) {
  const std::string_view text = as_text(bytes);
  return is_jpeg(bytes) || is_png(bytes) || text.starts_with("GIF87a") ||
         text.starts_with("GIF89a") || is_bmp(text) || is_tiff(text) ||
         (text.size() >= 12 && text.starts_with("RIFF") && text.substr(8, 4) == "WEBP");
}

bool is_surely_file(Bytes bytes) {
  return is_png(bytes) || (is_jpeg(bytes) && as_text(bytes).ends_with("\xFF\xD9"));
}

bool has_wide_samples(Bytes bytes) {
  constexpr size_t png_bit_depth = 24;
  if (is_png(bytes))
    return bytes.size() > png_bit_depth && bytes[png_bit_depth] > 8;
  return is_tiff(as_text(bytes)) && tiff_bits_per_sample(bytes) > 8;
}

} // namespace tonearm
