#include "codecs/jpeg/reconstruction.hpp"

namespace tonearm {
namespace {

// Room on both sides of a plane's rows, for a repeated edge and for a kernel's spare block.
constexpr int row_margin = 16;

bool has_sampling(const jpeg_component_info &info, int down, int across) {
  return info.v_samp_factor == down && info.h_samp_factor == across;
}

} // namespace

bool Reconstruction::can_do(const jpeg_decompress_struct &handle) {
  if (handle.dct_method != JDCT_ISLOW || handle.scale_denom != 1)
    return false;
  for (int number = 0; number < handle.num_components; ++number) {
    const jpeg_component_info &info = handle.comp_info[number];
    const bool is_in_order = handle.progressive_mode || handle.cur_comp_info[number] == &info;
    if (!is_in_order || (number > 0 && !has_sampling(info, 1, 1)))
      return false;
  }
  if (handle.jpeg_color_space == JCS_GRAYSCALE)
    return true;
  const jpeg_component_info &luma = handle.comp_info[0];
  // libjpeg does not blend the chroma of a narrower image.
  const bool is_blended =
      handle.image_width > 4 && (has_sampling(luma, 1, 2) || has_sampling(luma, 2, 2));
  return handle.jpeg_color_space == JCS_YCbCr && (has_sampling(luma, 1, 1) || is_blended);
}

void Reconstruction::begin(const jpeg_decompress_struct &handle, Rect area) {
  const McuGrid grid(handle);
  area_ = area;
  mcu_slots_ = grid.blocks * block_size;
  plane_count_ = handle.out_color_space == JCS_GRAYSCALE ? 1 : handle.num_components;
  for (size_t number = 0, first_block = 0; number < plane_count_; ++number) {
    const jpeg_component_info &info = handle.comp_info[number];
    Plane &plane = planes_[number];
    plane.blocks = grid.blocks_of[number];
    plane.first_block = first_block;
    first_block += size_t(plane.blocks.height * plane.blocks.width);
    std::copy_n(handle.quant_tbl_ptrs[info.quant_tbl_no]->quantval, block_size,
                plane.quantisation.begin());
    const int down = DCTSIZE * plane.blocks.height, across = DCTSIZE * plane.blocks.width;
    plane.held = {area.top * down, area.left * across, area.height * down, area.width * across};
    plane.whole = {int(info.downsampled_height), int(info.downsampled_width)};
    plane.samples =
        Image::in(plane.memory, {{plane.held.height, plane.held.width + 2 * row_margin}, 1})
            .part({0, row_margin, plane.held.height, plane.held.width});
  }
}

bool Reconstruction::take(int row, int column, int count, const int16_t *coefficients) {
  const JpegKernels &kernel = jpeg_kernels();
  for (const Plane &plane : std::span(planes_).first(plane_count_)) {
    const auto [down, across] = plane.blocks;
    for (int y = 0; y < down; ++y) {
      const int16_t *first = coefficients + (plane.first_block + y * across) * block_size;
      const BlockPairs pairs =
          across == 2 ? BlockPairs{first, block_size, mcu_slots_, size_t(count)}
                      : BlockPairs{first, mcu_slots_, 2 * mcu_slots_, size_t(count + 1) / 2};
      uint8_t *out = plane.samples.row(((row - area_.top) * down + y) * DCTSIZE) +
                     (column - area_.left) * across * DCTSIZE;
      if (!kernel.inverse_dct(pairs, plane.quantisation, out, plane.samples.stride))
        return false;
    }
  }
  return true;
}

// The chroma of the window's part of row y. `factor` is how many pixels share each sample.
const uint8_t *Reconstruction::upsampled_row(Plane &chroma, Size factor, int y, Rect window) {
  const auto row = [&](int number) {
    return chroma.samples.row(std::clamp(number, 0, chroma.whole.height - 1) - chroma.held.top);
  };
  if (factor.width == 1)
    return row(y) + (window.left - chroma.held.left);
  const int first = window.left / 2 - chroma.held.left;
  const size_t count = size_t(window.right() + 1) / 2 - window.left / 2;
  uint8_t *out = chroma.upsampled.reserve(2 * count);
  if (factor.height == 1)
    jpeg_kernels().upsample(row(y) + first, row(y) + first, count, {4, 8}, out);
  else
    jpeg_kernels().upsample(row(y / 2) + first, row(y % 2 ? y / 2 + 1 : y / 2 - 1) + first, count,
                            {8, 7}, out);
  return out + window.left % 2;
}

Image Reconstruction::finish(Rect window, Buffer &buffer) {
  const Image luma = planes_[0].samples.part(window.relative_to(planes_[0].held));
  const Image pixels = Image::in(buffer, {window.size(), int(plane_count_)});
  if (plane_count_ == 1) {
    copy_pixels(luma, pixels);
    return pixels;
  }

  const Size factor = planes_[0].blocks;
  if (factor.width == 2)
    for (const Plane &chroma : std::span(planes_).subspan(1)) {
      // The edge repeats. Away from the image's own, no pixel of the window depends on that.
      const int width = std::min(chroma.held.width, chroma.whole.width - chroma.held.left);
      for (int y = 0; y < chroma.held.height; ++y) {
        uint8_t *samples = chroma.samples.row(y);
        samples[-1] = samples[0];
        samples[width] = samples[width - 1];
      }
    }
  for (int y = 0; y < window.height; ++y) {
    const uint8_t *blue = upsampled_row(planes_[1], factor, window.top + y, window);
    const uint8_t *red = upsampled_row(planes_[2], factor, window.top + y, window);
    jpeg_kernels().ycbcr_to_rgb(luma.row(y), blue, red, window.width, pixels.row(y));
  }
  return pixels;
}

} // namespace tonearm
