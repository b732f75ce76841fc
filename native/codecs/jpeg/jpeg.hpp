// JPEG, decoding no more of the image than is asked for. libjpeg-turbo reads the header, and
// decodes whatever BaselineDecoder does not.
#pragma once

#include <csetjmp>

#include "base/image.hpp"
#include "codecs/jpeg/baseline.hpp"

namespace tonearm {

inline bool is_jpeg(Bytes bytes) { return as_text(bytes).starts_with("\xFF\xD8\xFF"); }

std::string jpeg_library();

struct JpegOptions {
  // 1 or 3, except that CMYK gives three, and a lossless JPEG its own.
  int channels = 3;
  bool fast_dct = false;
  // Each side is divided by this (1, 2, 4 or 8) and rounded up, before a window is measured.
  int reduction = 1;
};

struct DecodedJpeg {
  Image pixels;
  bool is_by_libjpeg;
};

// Good for one image. A reused libjpeg handle would lend one file's tables to the next.
class Jpeg {
public:
  // Reads the header.
  explicit Jpeg(Bytes encoded);
  Jpeg(const Jpeg &) = delete;
  ~Jpeg();

  Size size() const { return size_; }
  bool is_gray() const { return handle_.num_components == 1; }
  // The EXIF block's TIFF structure, or nothing.
  Bytes exif() const;

  // Call one of these once. They throw BadRecord for damage. Without `baseline` the pixels are the
  // same, but less damage is found.
  DecodedJpeg decode(Rect window, JpegOptions options, Buffer &buffer, BaselineDecoder *baseline);
  // Reads every coefficient of the file.
  void check(Buffer &scratch, BaselineDecoder *baseline);

private:
  template <typename Call> void guarded(Call call);
  void read_header();
  Rect start(Rect window, int reduction);
  bool can_crop(int reduction) const;
  Bytes unread() const;
  bool stopped_short_of_marker();
  void check_what_is_left();
  bool check_scan(BaselineDecoder &baseline);
  void read_rows(const Image &into);
  void cmyk_to_rgb(Image &image) const;

  [[noreturn]] static void on_error(j_common_ptr handle);
  static void on_message(j_common_ptr handle, int level);
  static void on_progress(j_common_ptr handle);
  static boolean on_empty_input(j_decompress_ptr handle);

  Bytes encoded_;
  // All that follows the first scan's header, and the part of it that libjpeg has yet to be given.
  Bytes scan_data_, withheld_;
  Size size_;
  jpeg_decompress_struct handle_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_;
  FailureKind problem_kind_ = FailureKind::image;
  char problem_[JMSG_LENGTH_MAX] = {};
};

} // namespace tonearm
