#include "codecs/jpeg/decoder_choice.hpp"

#include <cstdlib>

#include "codecs/jpeg/jpeg.hpp"

namespace tonearm {
namespace {

// Nothing here can fail but for lack of memory, where libjpeg's own handler ends the process.
std::string textured_jpeg(Size sampling) {
  constexpr int side = 45;
  jpeg_compress_struct handle;
  jpeg_error_mgr errors;
  handle.err = jpeg_std_error(&errors);
  jpeg_create_compress(&handle);
  unsigned char *memory = nullptr;
  unsigned long size = 0;
  jpeg_mem_dest(&handle, &memory, &size);
  handle.image_width = handle.image_height = side;
  handle.input_components = 3;
  handle.in_color_space = JCS_RGB;
  jpeg_set_defaults(&handle);
  handle.comp_info[0].v_samp_factor = sampling.height;
  handle.comp_info[0].h_samp_factor = sampling.width;
  // Some builds would otherwise write a progressive file.
  handle.scan_info = nullptr;
  jpeg_start_compress(&handle, TRUE);
  std::array<JSAMPLE, 3 * side> row;
  for (size_t y = 0; y < side; ++y) {
    for (size_t i = 0; i < row.size(); ++i)
      row[i] = JSAMPLE(i * i / 7 + i % 3 * 90 + y * (y + i) / 3);
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&handle, &rows, 1);
  }
  jpeg_finish_compress(&handle);
  jpeg_destroy_compress(&handle);
  const std::unique_ptr<unsigned char, decltype(&std::free)> owner(memory, std::free);
  return std::string(as_text({memory, size}));
}

bool agrees_with_libjpeg(Bytes encoded, JpegOptions options, JpegDecoders &decoders) {
  const int side = (45 + options.reduction - 1) / options.reduction;
  const Rect window{side / 2, side / 2, side - side / 2, side - side / 2};
  Buffer our_memory, their_memory;
  const Image ours = Jpeg(encoded).decode(window, options, our_memory, decoders).pixels;
  options.only_libjpeg = true;
  const Image theirs = Jpeg(encoded).decode(window, options, their_memory, decoders).pixels;
  for (int y = 0; y < window.height; ++y)
    if (std::memcmp(ours.row(y), theirs.row(y), ours.row_bytes()) != 0)
      return false;
  return true;
}

bool prove_own_decoder() {
  JpegDecoders decoders;
  try {
    for (const Size sampling : {Size{1, 1}, Size{1, 2}, Size{2, 2}}) {
      const std::string encoded = textured_jpeg(sampling);
      for (const JpegOptions options : {JpegOptions{}, {.fast_dct = true}, {.reduction = 2}})
        if (!agrees_with_libjpeg(as_bytes(encoded), options, decoders))
          return false;
    }
  } catch (const BadRecord &) {
    return false;
  }
  return true;
}

bool own_decoder_is_proven() {
  // Not a guarded static, whose lock a fork could leave held. Threads may each find the answer.
  static std::atomic<int> verdict{0};
  if (verdict == 0)
    verdict = prove_own_decoder() ? 1 : -1;
  return verdict > 0;
}

} // namespace

bool uses_only_libjpeg() { return !baseline_decoder_is_allowed || !own_decoder_is_proven(); }

} // namespace tonearm
