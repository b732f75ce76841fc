// The rarer PNGs: palettes, interlacing, and depths other than eight bits.
#include <cstdio>
#include <cstdlib>
#include <png.h>

#include "codecs/png/png.hpp"

namespace tonearm {
namespace {

// Each row begins with its big-endian 16-bit values, so they are widened from the last.
void widen_in_place(const Image &image) {
  for (int y = 0; y < image.size.height; ++y) {
    uint8_t *row = image.row(y);
    for (size_t i = image.row_values(); i-- > 0;) {
      const float value = float(row[2 * i] << 8 | row[2 * i + 1]);
      std::memcpy(row + i * sizeof value, &value, sizeof value);
    }
  }
}

class Reader {
public:
  explicit Reader(Bytes encoded) : unread_(encoded) {
    handle_ = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, this, on_error, on_warning, this,
                                       on_allocate, nullptr);
    info_ = handle_ ? png_create_info_struct(handle_) : nullptr;
  }
  Reader(const Reader &) = delete;
  ~Reader() { png_destroy_read_struct(&handle_, &info_, nullptr); }

  Image decode(Buffer &buffer, PngValues values) {
    if (!info_)
      throw std::bad_alloc();
    guarded([&] {
      png_set_read_fn(handle_, this, on_read);
      png_set_user_limits(handle_, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
      // No optional chunk changes the pixels, and some are costly to inflate.
      png_set_keep_unknown_chunks(handle_, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
      png_read_info(handle_, info_);
    });
    const Size size =
        checked_size(png_get_image_height(handle_, info_), png_get_image_width(handle_, info_));
    guarded([&] {
      const bool has_palette = png_get_color_type(handle_, info_) == PNG_COLOR_TYPE_PALETTE;
      if (values == PngValues::indices)
        png_set_packing(handle_);
      else if (values == PngValues::levels || values == PngValues::deep_levels || has_palette)
        png_set_expand(handle_);
      else
        png_set_expand_gray_1_2_4_to_8(handle_);
      if (values == PngValues::levels || values == PngValues::bands)
        png_set_strip_16(handle_);
      passes_ = png_set_interlace_handling(handle_);
      png_read_update_info(handle_, info_);
    });
    const Depth depth = png_get_bit_depth(handle_, info_) == 16 ? Depth::float32 : Depth::uint8;
    const Image image = Image::in(buffer, {size, png_get_channels(handle_, info_), depth});
    guarded([&] {
      for (int pass = 0; pass < passes_; ++pass)
        for (int y = 0; y < size.height; ++y)
          png_read_row(handle_, image.row(y), nullptr);
      png_read_end(handle_, nullptr);
    });
    if (depth == Depth::float32)
      widen_in_place(image);
    return image;
  }

private:
  // libpng reports errors by longjmp, so `call` must own nothing that has a destructor.
  template <typename Call> [[gnu::noinline]] void guarded(Call call) {
    if (setjmp(png_jmpbuf(handle_))) {
      // That is no fault of the record's, and must not get it skipped.
      if (lacked_memory_)
        throw std::bad_alloc();
      throw BadRecord(FailureKind::image,
                      std::string("the PNG cannot be decoded (") + problem_ + ")");
    }
    call();
  }

  static void on_error(png_structp handle, png_const_charp message) {
    auto &self = *static_cast<Reader *>(png_get_error_ptr(handle));
    std::snprintf(self.problem_, sizeof self.problem_, "%s", message);
    png_longjmp(handle, 1);
  }

  static void on_warning(png_structp, png_const_charp) {}

  static png_voidp on_allocate(png_structp handle, png_alloc_size_t bytes) {
    void *memory = std::malloc(bytes);
    if (!memory)
      static_cast<Reader *>(png_get_mem_ptr(handle))->lacked_memory_ = true;
    return memory;
  }

  static void on_read(png_structp handle, png_bytep into, size_t count) {
    Bytes &unread = static_cast<Reader *>(png_get_io_ptr(handle))->unread_;
    if (count > unread.size())
      png_error(handle, "the file is cut short");
    std::copy_n(unread.begin(), count, into);
    unread = unread.subspan(count);
  }

  Bytes unread_;
  png_structp handle_ = nullptr;
  png_infop info_ = nullptr;
  int passes_ = 1;
  bool lacked_memory_ = false;
  char problem_[200] = {};
};

} // namespace

std::string png_library() { return "libpng " PNG_LIBPNG_VER_STRING; }

Image decode_with_libpng(Bytes encoded, Buffer &buffer, PngValues values) {
  return Reader(encoded).decode(buffer, values);
}

} // namespace tonearm
