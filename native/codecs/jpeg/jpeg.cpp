#include "codecs/jpeg/jpeg.hpp"

#include "base/cpu.hpp"
#include "codecs/jpeg/damage.hpp"
#include "codecs/jpeg/loaded_library.hpp"

#include <jerror.h>

#define QUOTED(text) #text
#define QUOTED_VALUE(macro) QUOTED(macro)

#ifdef __ELF__
// The library that is loaded may be too old to have them, and then they are not called.
#pragma weak jpeg_crop_scanline
#pragma weak jpeg_skip_scanlines
#endif

namespace tonearm {
namespace {

bool has_end_marker(Bytes encoded) {
  while (!encoded.empty() && encoded.back() == 0)
    encoded = encoded.first(encoded.size() - 1);
  return as_text(encoded).ends_with("\xFF\xD9");
}

// Counted beforehand, since decoding as far as the limit would take seconds on a large image.
int64_t scans_from_here(Bytes rest) {
  int64_t scans = 1;
  const std::string_view text = as_text(rest);
  for (size_t at = text.find('\xFF');
       at != text.npos && at + 1 < text.size() && rest[at + 1] != JPEG_EOI;
       at = text.find('\xFF', at + 1))
    scans += rest[at + 1] == 0xDA;
  return scans;
}

// Averages each square of `side` pixels, in place.
void shrink(Image &image, int side) {
  const Size size{(image.size.height + side - 1) / side, (image.size.width + side - 1) / side};
  for (int y = 0; y < size.height; ++y)
    for (int x = 0; x < size.width; ++x) {
      const Rect square = Rect{y * side, x * side, side, side}.overlap(Rect::whole(image.size));
      const int count = square.height * square.width;
      for (int c = 0; c < image.channels; ++c) {
        int sum = count / 2;
        for (int row = square.top; row < square.bottom(); ++row)
          for (int column = square.left; column < square.right(); ++column)
            sum += image.row(row)[column * image.channels + c];
        image.row(y)[x * image.channels + c] = uint8_t(sum / count);
      }
    }
  image = image.part(Rect::whole(size));
}

Jpeg &owner(j_common_ptr handle) { return *static_cast<Jpeg *>(handle->client_data); }

} // namespace

std::string jpeg_library() {
  const std::string built_with = "libjpeg-turbo " QUOTED_VALUE(LIBJPEG_TURBO_VERSION);
  return libjpeg_is_recent() ? built_with : built_with + " (but an older one is loaded)";
}

// libjpeg reports errors by longjmp, so `call` must own nothing that has a destructor.
template <typename Call> void Jpeg::guarded(Call call) {
  if (setjmp(escape_)) {
    // That is no fault of the record's, and must not get it skipped.
    if (errors_.msg_code == JERR_OUT_OF_MEMORY)
      throw std::bad_alloc();
    throw undecodable_jpeg(problem_kind_, problem_);
  }
  call();
}

void Jpeg::on_error(j_common_ptr handle) {
  Jpeg &self = owner(handle);
  handle->err->format_message(handle, self.problem_);
  self.problem_kind_ = kind_of_error(self.handle_);
  std::longjmp(self.escape_, 1);
}

void Jpeg::on_message(j_common_ptr handle, int level) {
  const Jpeg &self = owner(handle);
  if (level < 0 && warning_means_damage(self.handle_, self.encoded_))
    on_error(handle);
}

void Jpeg::on_progress(j_common_ptr handle) {
  Jpeg &self = owner(handle);
  if (self.handle_.input_scan_number > limits::jpeg_scans) {
    std::snprintf(self.problem_, sizeof self.problem_, "it is %s",
                  limits::over_jpeg_scans().c_str());
    self.problem_kind_ = FailureKind::over_limit;
    std::longjmp(self.escape_, 1);
  }
}

// With 512 bytes a block at hand, libjpeg-turbo takes a path that reads a bad Huffman code as zero,
// with no warning. So it is given less at a time.
boolean Jpeg::on_empty_input(j_decompress_ptr handle) {
  Bytes &withheld = static_cast<Jpeg *>(handle->client_data)->withheld_;
  if (withheld.empty())
    ERREXIT(handle, JWRN_JPEG_EOF);
  handle->src->next_input_byte = withheld.data();
  handle->src->bytes_in_buffer = std::min<size_t>(withheld.size(), 511);
  withheld = withheld.subspan(handle->src->bytes_in_buffer);
  return TRUE;
}

Jpeg::Jpeg(Bytes encoded) : encoded_(encoded) {
  handle_.err = jpeg_std_error(&errors_);
  errors_.error_exit = on_error;
  errors_.emit_message = on_message;
  progress_.progress_monitor = on_progress;
  handle_.client_data = this;
  try {
    read_header();
  } catch (...) {
    jpeg_destroy_decompress(&handle_);
    throw;
  }
}

Jpeg::~Jpeg() { jpeg_destroy_decompress(&handle_); }

void Jpeg::read_header() {
  guarded([&] {
    jpeg_create_decompress(&handle_);
    handle_.progress = &progress_;
    jpeg_mem_src(&handle_, encoded_.data(), encoded_.size());
    jpeg_save_markers(&handle_, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(&handle_, TRUE);
  });
  size_ = checked_size(handle_.image_height, handle_.image_width);
  scan_data_ = withheld_ = {handle_.src->next_input_byte, handle_.src->bytes_in_buffer};
  handle_.src->bytes_in_buffer = 0;
  handle_.src->fill_input_buffer = on_empty_input;
  if (jpeg_has_multiple_scans(&handle_) && scans_from_here(scan_data_) > limits::jpeg_scans)
    throw BadRecord(FailureKind::over_limit, "the JPEG is " + limits::over_jpeg_scans());
}

Bytes Jpeg::exif() const {
  constexpr std::string_view prefix("Exif\0\0", 6);
  for (auto marker = handle_.marker_list; marker; marker = marker->next)
    if (const Bytes block(marker->data, marker->data_length); as_text(block).starts_with(prefix))
      return block.subspan(prefix.size());
  return {};
}

DecodedJpeg Jpeg::decode(Rect window, JpegOptions options, Buffer &buffer,
                         BaselineDecoder *baseline) {
  const auto [channels, fast_dct, reduction] = options;
  const bool cmyk = handle_.num_components == 4;
  // libjpeg neither converts nor reduces a lossless image.
  const bool lossless = is_lossless(handle_);
  const bool gray = (lossless ? handle_.num_components : channels) == 1;
  handle_.out_color_space = cmyk ? JCS_CMYK : gray ? JCS_GRAYSCALE : JCS_RGB;
  handle_.dct_method = fast_dct ? JDCT_IFAST : JDCT_ISLOW;
  handle_.scale_num = 1;
  handle_.scale_denom = lossless ? 1 : reduction;

  // A window that stops above the cut would hide a truncated file.
  const BaselineDecoder::Request request{window, reduction, !has_end_marker(encoded_)};
  // Without AVX2, libjpeg's vector code is faster than our portable kernels.
  if (baseline && cpu::use_avx2() && Reconstruction::can_do(handle_) &&
      baseline->open(handle_, encoded_, scan_data_)) {
    if (const std::optional<Image> pixels = baseline->reconstruct(handle_, request, buffer))
      return {*pixels, false};
    baseline = nullptr;
  }

  const Rect decoded = start(window, reduction);
  const bool is_fed = baseline && LibjpegFeed::is_possible() &&
                      baseline->open(handle_, encoded_, scan_data_) &&
                      baseline->feed(handle_, request);
  if (decoded.top > 0)
    guarded([&] { jpeg_skip_scanlines(&handle_, decoded.top); });
  Image image = Image::in(buffer, {decoded.size(), handle_.output_components});
  read_rows(image);
  if (is_fed && !baseline->has_fed())
    return Jpeg(encoded_).decode(window, options, buffer, nullptr);
  if (!is_fed && stopped_short_of_marker())
    check_what_is_left();
  if (cmyk)
    cmyk_to_rgb(image);
  if (lossless && reduction > 1)
    shrink(image, reduction);
  return {image.part(window.relative_to(decoded)), !is_fed};
}

void Jpeg::check(Buffer &scratch, BaselineDecoder *baseline) {
  if (baseline && !jpeg_has_multiple_scans(&handle_) && !is_lossless(handle_) &&
      Jpeg(encoded_).check_scan(*baseline))
    return;
  // An eighth of the size still takes every coefficient from the file.
  const Size eighth{(size_.height + 7) / 8, (size_.width + 7) / 8};
  decode(Rect::whole(eighth), {.reduction = 8}, scratch, nullptr);
}

// Returns the area that the coming rows cover, which contains `window`.
Rect Jpeg::start(Rect window, int reduction) {
  guarded([&] { jpeg_start_decompress(&handle_); });
  const Rect whole{0, 0, int(handle_.output_height), int(handle_.output_width)};
  if (window == whole || !can_crop(reduction))
    return whole;

  // libjpeg blends chroma with its neighbours, except at the sides of what it decodes.
  const int margin = handle_.max_h_samp_factor > 1 ? 4 * handle_.max_h_samp_factor : 0;
  JDIMENSION left = std::max(window.left - margin, 0);
  JDIMENSION width = std::min(window.right() + margin, whole.width) - left;
  guarded([&] { jpeg_crop_scanline(&handle_, &left, &width); });
  return {window.top, int(left), window.height, int(width)};
}

bool Jpeg::can_crop(int reduction) const {
  // Before 3.0, libjpeg-turbo misjudges the width of cropped and reduced 4x2 or 2x4 chroma.
  if (reduction > 1 && handle_.max_h_samp_factor * handle_.max_v_samp_factor > 4)
    return false;
  return libjpeg_is_recent() && !is_lossless(handle_) && has_end_marker(encoded_);
}

Bytes Jpeg::unread() const {
  return encoded_.last(handle_.src->bytes_in_buffer + withheld_.size());
}

// Whether libjpeg has read a lone scan's last row without coming to the end of its data.
bool Jpeg::stopped_short_of_marker() {
  const bool is_at_end = handle_.input_iMCU_row == handle_.total_iMCU_rows;
  return is_at_end && !jpeg_has_multiple_scans(&handle_) && handle_.unread_marker == 0 &&
         !before_marker(unread()).empty();
}

// Tells stray bytes after the last row from the data that a lost decoder leaves over.
void Jpeg::check_what_is_left() {
  if (!handle_.arith_code && !is_lossless(handle_)) {
    BaselineDecoder baseline;
    Jpeg(encoded_).check_scan(baseline);
  } else if (is_scan_data(before_marker(unread()))) {
    throw undecodable_jpeg(FailureKind::image, data_left_over);
  }
}

// Call in place of decode(). Whether the scan is a baseline one with no fault.
bool Jpeg::check_scan(BaselineDecoder &baseline) {
  // This has libjpeg check the rest of the header, and supply the codes that motion JPEG leaves
  // out.
  handle_.out_color_space = handle_.num_components == 4 ? JCS_CMYK : JCS_RGB;
  guarded([&] { jpeg_start_decompress(&handle_); });
  return baseline.open(handle_, encoded_, scan_data_) && baseline.check();
}

void Jpeg::read_rows(const Image &into) {
  guarded([&] {
    constexpr int most = 16;
    JSAMPROW rows[most];
    for (int y = 0; y < into.size.height;) {
      const int count = std::min(most, into.size.height - y);
      for (int i = 0; i < count; ++i)
        rows[i] = into.row(y + i);
      const JDIMENSION read = jpeg_read_scanlines(&handle_, rows, count);
      if (read == 0)
        ERREXIT(&handle_, JERR_INPUT_EOF);
      y += int(read);
    }
  });
}

// TensorFlow's formula. Adobe's programs store the inks inverted, and say so with a marker.
void Jpeg::cmyk_to_rgb(Image &image) const {
  const int invert = handle_.saw_Adobe_marker ? 0 : 255;
  for (int y = 0; y < image.size.height; ++y) {
    uint8_t *row = image.row(y);
    for (int x = 0; x < image.size.width; ++x) {
      const int black = row[4 * x + 3] ^ invert;
      for (int c = 0; c < 3; ++c)
        row[3 * x + c] = uint8_t((row[4 * x + c] ^ invert) * black / 255);
    }
  }
  image.channels = 3;
}

} // namespace tonearm
