#include "codecs/webp.hpp"

#include <webp/decode.h>

namespace tonearm {
namespace {

constexpr size_t first_chunk = 12, chunk_header_bytes = 8;
constexpr uint8_t exif_flag = 0x08;
// The stored form. A WebP cannot be entered in the middle, so there is nothing more to keep.
constexpr uint8_t checked_mark[] = {1};

bool promises_exif(Bytes file) {
  constexpr size_t flags = first_chunk + chunk_header_bytes;
  return file.size() > flags && as_text(file).substr(first_chunk, 4) == "VP8X" &&
         file[flags] & exif_flag;
}

Bytes exif_chunk(Bytes file) {
  // JPEG's prefix does not belong here, but many writers copy it.
  constexpr std::string_view prefix("Exif\0\0", 6);
  for (size_t at = first_chunk; at + chunk_header_bytes <= file.size();) {
    const size_t length = load<uint32_t>(&file[at + 4]);
    if (length > file.size() - at - chunk_header_bytes)
      break;
    const Bytes body = file.subspan(at + chunk_header_bytes, length);
    if (as_text(file).substr(at, 4) == "EXIF")
      return as_text(body).starts_with(prefix) ? body.subspan(prefix.size()) : body;
    at += chunk_header_bytes + length + length % 2;
  }
  return {};
}

void require_success(VP8StatusCode status) {
  // That is no fault of the record's, and must not get it skipped.
  if (status == VP8_STATUS_OUT_OF_MEMORY)
    throw std::bad_alloc();
  if (status != VP8_STATUS_OK)
    throw BadRecord(
        FailureKind::image,
        std::string("the WebP cannot be decoded (") +
            (status == VP8_STATUS_NOT_ENOUGH_DATA ? "it ends early" : "its data is damaged") + ")");
}

// libwebp starts at even places, and blends chroma with its neighbours except at a crop's sides.
Rect with_margin(Rect window, Size size) {
  const int top = (window.top - 1) & ~1, left = (window.left - 1) & ~1;
  const Rect wider{top, left, window.bottom() + 1 - top, window.right() + 1 - left};
  return wider.overlap(Rect::whole(size));
}

} // namespace

std::string webp_library() {
  const int version = WebPGetDecoderVersion();
  const auto part = [&](int shift) { return std::to_string(version >> shift & 255); };
  return "libwebp " + part(16) + "." + part(8) + "." + part(0);
}

std::optional<WebpHeader> read_webp_header(Bytes start) {
  WebPBitstreamFeatures features;
  // The format is still unknown if the bytes end before the image's own chunk.
  if (!is_webp(start) || WebPGetFeatures(start.data(), start.size(), &features) != VP8_STATUS_OK ||
      features.has_animation || features.format == 0)
    return std::nullopt;
  const Bytes exif = promises_exif(start) ? exif_chunk(start) : Bytes();
  const bool is_whole = start.size() - chunk_header_bytes >= load<uint32_t>(&start[4]);
  return WebpHeader{{features.height, features.width},
                    features.has_alpha != 0,
                    exif,
                    promises_exif(start) && exif.empty() && !is_whole};
}

Image decode_webp(Bytes encoded, Rect window, Buffer &buffer, StoredPoints stored) {
  WebPDecoderConfig config;
  if (!WebPInitDecoderConfig(&config))
    throw UnsupportedRecord(FailureKind::image, "the libwebp that is loaded is of another version");
  require_success(WebPGetFeatures(encoded.data(), encoded.size(), &config.input));
  const Size size = checked_size(config.input.height, config.input.width);
  const bool is_checked = std::ranges::equal(stored.read(), checked_mark);
  Rect area = with_margin(window, size);
  if (!is_checked)
    area.height = size.height - area.top;

  config.options.use_cropping = area.size() != size;
  config.options.crop_top = area.top;
  config.options.crop_left = area.left;
  config.options.crop_height = area.height;
  config.options.crop_width = area.width;
  const Image image = Image::in(buffer, {area.size(), config.input.has_alpha ? 4 : 3});
  config.output.colorspace = config.input.has_alpha ? MODE_RGBA : MODE_RGB;
  config.output.is_external_memory = 1;
  config.output.u.RGBA = {image.data, int(image.stride), image.bytes()};
  require_success(WebPDecode(encoded.data(), encoded.size(), &config));
  if (!is_checked)
    stored.write(checked_mark);
  return image.part(window.relative_to(area));
}

} // namespace tonearm
