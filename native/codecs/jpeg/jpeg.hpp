// JPEG, decoding no more of the image than is asked for. libjpeg-turbo reads the header, and
// decodes whatever tonearm's own decoders do not.
#pragma once

#include <csetjmp>

#include "base/image.hpp"
#include "codecs/jpeg/libjpeg_feed.hpp"
#include "codecs/jpeg/progressive.hpp"
#include "codecs/jpeg/reconstruction.hpp"

namespace tonearm {

inline bool is_jpeg(Bytes bytes) { return as_text(bytes).starts_with("\xFF\xD8\xFF"); }

std::string jpeg_library();

struct JpegOptions {
  // 1 or 3, except that CMYK gives three, and a lossless JPEG its own.
  int channels = 3;
  bool fast_dct = false;
  // Each side is divided by this (1, 2, 4 or 8) and rounded up, before a window is measured.
  int reduction = 1;
  // The pixels are the same either way, and so is what counts as damage.
  bool only_libjpeg = false;
};

// A thread keeps one, for its memory.
struct JpegDecoders {
  // It must outlive this.
  SeekPointStore *seek_points = nullptr;
  BaselineDecoder baseline;
  ProgressiveDecoder progressive;
  Reconstruction reconstruction;
  LibjpegFeed feed;
};

enum class JpegRoute { by_libjpeg, from_the_top, from_seek_points };

struct DecodedJpeg {
  Image pixels;
  JpegRoute route;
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

  // Call one of these once. Both throw BadRecord for damage anywhere in the file.
  DecodedJpeg decode(Rect window, JpegOptions options, Buffer &buffer, JpegDecoders &decoders);
  void check(Buffer &scratch, JpegDecoders &decoders);

private:
  template <typename Call> void guarded(Call call);
  void read_header();
  void choose_output(JpegOptions options);
  bool open_baseline(JpegDecoders &decoders);
  bool open_progressive(JpegDecoders &decoders);
  template <typename Decoder>
  std::optional<DecodedJpeg> reconstruct(Decoder &decoder, Rect window, Buffer &buffer,
                                         JpegDecoders &decoders);
  template <typename Decoder>
  void forget_seek_points(const Decoder &decoder, JpegDecoders &decoders);
  Image read_with_libjpeg(Rect window, int reduction, Buffer &buffer);
  void start();
  Rect crop(Rect window, int reduction);
  void read_rows(const Image &into);
  void cmyk_to_rgb(Image &image) const;

  [[noreturn]] static void on_error(j_common_ptr handle);
  static void on_message(j_common_ptr handle, int level);
  static void on_progress(j_common_ptr handle);
  static boolean on_empty_input(j_decompress_ptr handle);

  Bytes encoded_;
  // All that follows the first scan's header, and the part of it that libjpeg has yet to be given.
  Bytes scan_data_, withheld_;
  // Whether one of our decoders checks the scans. Otherwise libjpeg must read them to the end.
  bool is_checked_ = false, has_started_ = false;
  Size size_;
  jpeg_decompress_struct handle_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  std::jmp_buf escape_;
  FailureKind problem_kind_ = FailureKind::image;
  char problem_[JMSG_LENGTH_MAX] = {};
};

} // namespace tonearm
