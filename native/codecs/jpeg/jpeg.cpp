#include "codecs/jpeg/jpeg.hpp"

#include <utility>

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

// libjpeg refuses these only if it is asked for colour.
bool has_fractional_sampling(const jpeg_decompress_struct &handle) {
  return std::ranges::any_of(std::span(handle.comp_info, handle.num_components), [&](auto &info) {
    return handle.max_h_samp_factor % info.h_samp_factor != 0 ||
           handle.max_v_samp_factor % info.v_samp_factor != 0;
  });
}

template <typename Decoder> JpegRoute route_of(const Decoder &decoder) {
  return decoder.has_used_seek_points() ? JpegRoute::from_seek_points : JpegRoute::from_the_top;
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
  if (level < 0 && warning_means_damage(owner(handle).handle_))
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

boolean Jpeg::on_empty_input(j_decompress_ptr handle) {
  static constexpr uint8_t end_marker[] = {0xFF, JPEG_EOI};
  // With 512 bytes a block at hand, libjpeg-turbo takes a path that reads a bad Huffman code as
  // zero, with no warning.
  constexpr size_t max_unchecked_bytes = 511;
  Jpeg &self = *static_cast<Jpeg *>(handle->client_data);
  Bytes &withheld = self.withheld_;
  if (withheld.empty() && !self.is_checked_)
    ERREXIT(handle, JWRN_JPEG_EOF);
  // A file whose scans are whole may lack its end marker.
  if (withheld.empty())
    withheld = end_marker;
  handle->src->next_input_byte = withheld.data();
  handle->src->bytes_in_buffer =
      self.is_checked_ ? withheld.size() : std::min(withheld.size(), max_unchecked_bytes);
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
    if (has_fractional_sampling(handle_))
      ERREXIT(&handle_, JERR_FRACT_SAMPLE_NOTIMPL);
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

void Jpeg::choose_output(JpegOptions options) {
  // libjpeg neither converts nor reduces a lossless image.
  const bool lossless = is_lossless(handle_);
  const bool gray = (lossless ? handle_.num_components : options.channels) == 1;
  handle_.out_color_space = handle_.num_components == 4 ? JCS_CMYK : gray ? JCS_GRAYSCALE : JCS_RGB;
  handle_.dct_method = options.fast_dct ? JDCT_IFAST : JDCT_ISLOW;
  handle_.scale_num = 1;
  handle_.scale_denom = lossless ? 1 : options.reduction;
}

bool Jpeg::open_baseline(JpegDecoders &decoders) {
  if (jpeg_has_multiple_scans(&handle_))
    return false;
  const StoredPoints stored(decoders.seek_points, encoded_);
  is_checked_ = decoders.baseline.open(handle_, scan_data_, stored);
  if (!is_checked_) {
    // This has libjpeg supply the codes that motion JPEG leaves out.
    start();
    is_checked_ = decoders.baseline.open(handle_, scan_data_, stored);
  }
  return is_checked_;
}

bool Jpeg::open_progressive(JpegDecoders &decoders) {
  if (!decoders.progressive.open(handle_, scan_data_, {decoders.seek_points, encoded_}))
    return false;
  withheld_ = scan_data_.first(decoders.progressive.bytes());
  return is_checked_ = true;
}

template <typename Decoder>
void Jpeg::forget_seek_points(const Decoder &decoder, JpegDecoders &decoders) {
  if (decoder.has_used_seek_points())
    StoredPoints(decoders.seek_points, encoded_).write({});
}

template <typename Decoder>
std::optional<DecodedJpeg> Jpeg::reconstruct(Decoder &decoder, Rect window, Buffer &buffer,
                                             JpegDecoders &decoders) {
  const Rect area = McuGrid(handle_).covering(window);
  decoders.reconstruction.begin(handle_, area);
  if (decoder.decode(area, decoders.reconstruction))
    return DecodedJpeg{decoders.reconstruction.finish(window, buffer), route_of(decoder)};
  forget_seek_points(decoder, decoders);
  return std::nullopt;
}

DecodedJpeg Jpeg::decode(Rect window, JpegOptions options, Buffer &buffer, JpegDecoders &decoders) {
  choose_output(options);
  if (open_progressive(decoders)) {
    if (options.only_libjpeg || !Reconstruction::can_do(handle_))
      decoders.progressive.check();
    else if (const auto decoded = reconstruct(decoders.progressive, window, buffer, decoders))
      return *decoded;
  } else if (open_baseline(decoders) && decoders.baseline.can_decode() && !options.only_libjpeg) {
    // Without AVX2, libjpeg's vector code is faster than our portable kernels.
    if (cpu::use_avx2() && Reconstruction::can_do(handle_)) {
      if (const auto decoded = reconstruct(decoders.baseline, window, buffer, decoders))
        return *decoded;
    } else if (LibjpegFeed::is_possible()) {
      const Rect area = McuGrid(handle_).covering(window, options.reduction);
      start();
      decoders.feed.attach(handle_, decoders.baseline, area);
      const Image pixels = read_with_libjpeg(window, options.reduction, buffer);
      if (decoders.feed.has_succeeded())
        return {pixels, route_of(decoders.baseline)};
      forget_seek_points(decoders.baseline, decoders);
      options.only_libjpeg = true;
      return Jpeg(encoded_).decode(window, options, buffer, decoders);
    }
  }
  return {read_with_libjpeg(window, options.reduction, buffer), JpegRoute::by_libjpeg};
}

void Jpeg::check(Buffer &scratch, JpegDecoders &decoders) {
  // An eighth of the size still takes every coefficient from the file.
  constexpr int reduction = 8;
  choose_output({.reduction = reduction});
  if (open_progressive(decoders))
    decoders.progressive.check();
  else if (!open_baseline(decoders))
    read_with_libjpeg({0, 0, 1, 1}, reduction, scratch);
}

Image Jpeg::read_with_libjpeg(Rect window, int reduction, Buffer &buffer) {
  start();
  const Rect decoded = crop(window, reduction);
  Image image = Image::in(buffer, {decoded.size(), handle_.output_components});
  read_rows(image);
  if (handle_.num_components == 4)
    cmyk_to_rgb(image);
  if (is_lossless(handle_) && reduction > 1)
    shrink(image, reduction);
  return image.part(window.relative_to(decoded));
}

void Jpeg::start() {
  if (!std::exchange(has_started_, true))
    guarded([&] { jpeg_start_decompress(&handle_); });
}

// Returns the area that the coming rows cover, which contains `window`.
Rect Jpeg::crop(Rect window, int reduction) {
  const Rect whole{0, 0, int(handle_.output_height), int(handle_.output_width)};
  // Before 3.0, libjpeg-turbo gets the width of cropped and reduced 4x2 or 2x4 chroma wrong.
  const bool has_wrong_width =
      reduction > 1 && handle_.max_h_samp_factor * handle_.max_v_samp_factor > 4;
  if (window == whole || !is_checked_ || has_wrong_width || !libjpeg_is_recent())
    return whole;

  // libjpeg blends chroma with its neighbours, except at the sides of what it decodes.
  const int margin = handle_.max_h_samp_factor > 1 ? 4 * handle_.max_h_samp_factor : 0;
  JDIMENSION left = std::max(window.left - margin, 0);
  JDIMENSION width = std::min(window.right() + margin, whole.width) - left;
  guarded([&] {
    jpeg_crop_scanline(&handle_, &left, &width);
    if (window.top > 0)
      jpeg_skip_scanlines(&handle_, window.top);
  });
  return {window.top, int(left), window.height, int(width)};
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
