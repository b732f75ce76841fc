// Reads a record's masks as they are stored.
#pragma once

#include <map>

#include "base/python_callbacks.hpp"
#include "codecs/png/png.hpp"
#include "codecs/wrapping.hpp"
#include "records/record.hpp"

namespace tonearm {

struct MaskLayout {
  std::string key;
  // Whether bytes are plain numbers rather than an image file. A list of numbers always is.
  bool raw = false;
  RawFormat raw_format;
  Wrapping wrapping = Wrapping::none;
  // The id of each colour, as 0xRRGGBB. With no table, a mask must be gray or have a palette.
  std::map<uint32_t, int32_t> colours;
  int32_t ignore = 255;
  // Whether ids are int32 rather than uint8.
  bool wide = false;
  // The length of a mask's sides, as a multiple of the image's.
  double scale = 1;
  // Whether the values 0 and 255 are the classes 0 and 1.
  bool binary = false;
};

// One thread's reader. Each result is valid until the next call.
class MaskReader {
public:
  MaskReader(const MaskLayout &layout, PythonCallbacks &callbacks)
      : layout_(layout), callbacks_(callbacks) {}

  // The class ids of the whole image, packed, as uint8 or int32 as the layout says.
  const uint8_t *class_ids(Record &record, Size input);

  // Finds the masks of `count` objects, and decodes none of them yet.
  void find_instances(Record &record, size_t count, Size input);
  // One where the object is and zero elsewhere, packed.
  const uint8_t *instance(size_t object);

private:
  void take_feature(Record &record, Size input);
  Image decode(Bytes stored, const std::string &what);
  Image at_image_size(const Image &values);
  template <typename Id> const uint8_t *to_ids(const Image &values);

  const MaskLayout &layout_;
  PythonCallbacks &callbacks_;
  Size input_, stored_size_;
  // A value for each mask, and how those values are stored.
  std::vector<Bytes> stored_;
  bool raw_ = false;
  RawFormat format_;
  PngDecoder png_;
  Buffer numbers_, unwrapped_, decoded_, rescaled_, ids_;
};

} // namespace tonearm
