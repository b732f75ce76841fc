#include "codecs/png/png.hpp"

#include "kernels/kernels.hpp"

namespace tonearm {
namespace {

constexpr size_t signature_bytes = 8, chunk_overhead = 12, header_chunk_bytes = 13;
constexpr uint8_t paeth_filter = 4;

// Zero for palettes and for what is not a colour type.
int channels_of(uint8_t colour_type) {
  constexpr int channels[] = {1, 0, 3, 0, 2, 0, 4};
  return colour_type < std::size(channels) ? channels[colour_type] : 0;
}

// Keeps the left neighbour in registers: reading it back from `out` would stall on each byte.
template <int channels, typename Predict>
void unfilter_with(Bytes filtered, const uint8_t *above, uint8_t *out, Predict predict) {
  uint8_t left[channels] = {};
  for (size_t i = 0; i < filtered.size(); i += channels)
    for (int c = 0; c < channels; ++c)
      out[i + c] = left[c] = uint8_t(filtered[i + c] + predict(left[c], above[i + c]));
}

template <int channels>
bool unfilter_row(uint8_t filter, Bytes filtered, const uint8_t *above, uint8_t *out) {
  switch (filter) {
  case 0:
    std::memcpy(out, filtered.data(), filtered.size());
    return true;
  case 1:
    unfilter_with<channels>(filtered, above, out, [](int left, int) { return left; });
    return true;
  case 2:
    unfilter_with<1>(filtered, above, out, [](int, int up) { return up; });
    return true;
  case 3:
    unfilter_with<channels>(filtered, above, out, [](int left, int up) { return (left + up) / 2; });
    return true;
  default:
    return false;
  }
}

} // namespace

Image PngDecoder::decode(Bytes encoded, Buffer &buffer, PngValues values) {
  if (find_chunks(encoded))
    if (const auto image = decode_plain(buffer))
      return *image;
  // libpng also judges, and words the error for, whatever looked wrong above.
  return decode_with_libpng(encoded, buffer, values);
}

// Whether the file is whole and holds nothing that libpng must see.
bool PngDecoder::find_chunks(Bytes encoded) {
  header_ = exif_ = {};
  data_.clear();
  bool has_transparent_colour = false;
  for (Bytes rest = encoded.subspan(signature_bytes); rest.size() >= chunk_overhead;) {
    const size_t length = load_big_endian32(rest.data());
    if (length > rest.size() - chunk_overhead)
      return false;
    const std::string_view type = as_text(rest.subspan(4, 4));
    const Bytes body = rest.subspan(8, length);
    const bool critical = !(type[0] & 0x20);
    if (critical && zlib_crc32(rest.subspan(4, length + 4)) != load_big_endian32(&rest[length + 8]))
      return false;
    if (type == "IEND")
      return header_.size() == header_chunk_bytes && !data_.empty() && !has_transparent_colour;
    if (type == "IHDR" && header_.empty() && data_.empty())
      header_ = body;
    else if (type == "IDAT")
      data_.push_back(body);
    else if (type == "eXIf")
      exif_ = body;
    else if (type == "tRNS")
      has_transparent_colour = true;
    else if (critical && type != "PLTE")
      return false;
    rest = rest.subspan(length + chunk_overhead);
  }
  return false;
}

std::optional<Image> PngDecoder::decode_plain(Buffer &buffer) {
  const Size size = checked_size(load_big_endian32(&header_[4]), load_big_endian32(&header_[0]));
  const Shape shape{size, channels_of(header_[9])};
  const bool unusual_method = header_[10] || header_[11] || header_[12];
  if (header_[8] != 8 || shape.channels == 0 || unusual_method)
    return std::nullopt;

  // A row of zeros stands above the first row. Each filtered row starts with its filter's number.
  const size_t row_bytes = shape.row_bytes(), filtered_bytes = size.height * (row_bytes + 1);
  uint8_t *zeros = filtered_.reserve(row_bytes + filtered_bytes), *filtered = zeros + row_bytes;
  if (!inflater_)
    inflater_.emplace();
  if (!inflater_->inflate(joined_data(), {filtered, filtered_bytes}))
    return std::nullopt;
  std::memset(zeros, 0, row_bytes);

  constexpr decltype(&unfilter_row<1>) unfilter[] = {unfilter_row<1>, unfilter_row<2>,
                                                     unfilter_row<3>, unfilter_row<4>};
  const Image image = Image::in(buffer, shape);
  const Image rows{shape, filtered + 1, row_bytes + 1};
  const auto filter_of = [&](int y) { return rows.row(y)[-1]; };
  for (int y = 0; y < size.height;) {
    const uint8_t *above = y ? image.row(y - 1) : zeros;
    Rect run{y, 0, 0, size.width};
    while (run.bottom() < size.height && filter_of(run.bottom()) == paeth_filter)
      ++run.height;
    if (run.height)
      kernels().unfilter_paeth(rows.part(run), above, image.part(run));
    else if (!unfilter[shape.channels - 1](filter_of(y), {rows.row(y), row_bytes}, above,
                                           image.row(y)))
      return std::nullopt;
    y += std::max(run.height, 1);
  }
  return image;
}

Bytes PngDecoder::joined_data() {
  if (data_.size() == 1)
    return data_[0];
  size_t total = 0;
  for (const Bytes chunk : data_)
    total += chunk.size();
  uint8_t *const start = joined_.reserve(total), *end = start;
  for (const Bytes chunk : data_)
    end = std::copy(chunk.begin(), chunk.end(), end);
  return {start, total};
}

} // namespace tonearm
