#include "codecs/examine.hpp"

#include "codecs/exif.hpp"
#include "codecs/jpeg/jpeg.hpp"
#include "codecs/webp.hpp"

namespace tonearm {

namespace {

std::optional<ImageHeader> jpeg_header(Bytes file) {
  constexpr uint8_t exif_marker = 0xE1, scan_marker = 0xDA;
  const auto number = [&](size_t at) { return file[at] << 8 | file[at + 1]; };
  std::optional<ImageHeader> header;
  std::optional<int> orientation;
  for (size_t at = 2; at + 4 <= file.size();) {
    const uint8_t marker = file[at + 1];
    if (file[at] != 0xFF || marker == 0xFF || marker == 0) {
      ++at;
      continue;
    }
    if (marker == scan_marker && header) {
      header->orientation = orientation.value_or(upright);
      return header;
    }
    const size_t length = number(at + 2);
    if (length < 2 || at + 2 + length > file.size())
      break;
    const Bytes body = file.subspan(at + 4, length - 2);
    const bool is_frame = marker >> 4 == 0xC && marker != 0xC4 && marker != 0xC8 && marker != 0xCC;
    if (is_frame && body.size() >= 6)
      header = {{{number(at + 5), number(at + 7)}, upright}, body[5] == 1 ? 1 : 3, 8};
    if (marker == exif_marker && !orientation && as_text(body).starts_with({"Exif\0\0", 6}))
      orientation = exif_orientation(body.subspan(6));
    at += 2 + length;
  }
  return std::nullopt;
}

std::optional<ImageHeader> png_header(Bytes file) {
  constexpr size_t first_chunk = 8, chunk_overhead = 12, header_end = 33;
  constexpr int channels_by_type[] = {1, 0, 3, 3, 2, 0, 4}, palette_type = 3;
  if (file.size() < header_end || file[25] >= std::size(channels_by_type))
    return std::nullopt;
  const auto side = [&](size_t at) { return int(load_big_endian32(&file[at]) & 0x7FFFFFFF); };
  ImageHeader header{{{side(20), side(16)}, upright}, channels_by_type[file[25]], file[24]};
  for (size_t at = first_chunk; at + chunk_overhead <= file.size();) {
    const size_t length = load_big_endian32(&file[at]);
    const std::string_view type = as_text(file.subspan(at + 4, 4));
    if (type == "IDAT")
      return header;
    if (length > file.size() - at - chunk_overhead)
      break;
    if (type == "eXIf")
      header.orientation = exif_orientation(file.subspan(at + 8, length));
    if (type == "tRNS" && file[25] == palette_type)
      header.channels = 4;
    at += length + chunk_overhead;
  }
  return std::nullopt;
}

std::optional<ImageHeader> webp_header(Bytes file) {
  const std::optional<WebpHeader> header = read_webp_header(file);
  if (!header || header->may_lack_exif)
    return std::nullopt;
  return ImageHeader{{header->size, exif_orientation(header->exif)}, header->has_alpha ? 4 : 3, 8};
}

} // namespace

std::optional<ImageHeader> read_header(Bytes start) {
  return is_jpeg(start)  ? jpeg_header(start)
         : is_png(start) ? png_header(start)
                         : webp_header(start);
}

Examiner::Examiner() : jpeg_decoders_(std::make_unique<JpegDecoders>()) {}
Examiner::~Examiner() = default;

std::optional<ImageInfo> Examiner::examine(Bytes encoded) {
  if (const std::optional<WebpHeader> webp = read_webp_header(encoded)) {
    decode_webp(encoded, {webp->size.height - 1, 0, 1, 1}, pixels_);
    return ImageInfo{webp->size, exif_orientation(webp->exif)};
  }
  if (is_png(encoded)) {
    const Size size = png_.decode(encoded, pixels_).size;
    return ImageInfo{size, exif_orientation(png_.exif())};
  }
  if (!is_jpeg(encoded))
    return std::nullopt;
  Jpeg jpeg(encoded);
  const ImageInfo info{jpeg.size(), exif_orientation(jpeg.exif())};
  jpeg.check(pixels_, *jpeg_decoders_);
  return info;
}

} // namespace tonearm
