// Calls back into Python from a thread that has let go of the GIL.
#pragma once

#include "base/python_callbacks.hpp"
#include "bindings/common.hpp"

namespace tonearm {

inline nb::object image_array(std::shared_ptr<uint8_t> memory, Depth depth,
                              std::span<const size_t> shape) {
  uint8_t *data = memory.get();
  const auto owner = owner_of(std::make_unique<std::shared_ptr<uint8_t>>(std::move(memory)));
  // In the order of Depth. NumPy has no bfloat16, so that goes as its bits.
  const nb::dlpack::dtype dtypes[] = {nb::dtype<uint8_t>(),
                                      nb::dtype<float>(),
                                      {uint8_t(nb::dlpack::dtype_code::Float), 16, 1},
                                      nb::dtype<uint16_t>()};
  const auto dtype = dtypes[int(depth)];
  return nb::cast(nb::ndarray<nb::numpy>(data, shape.size(), shape.data(), owner, nullptr, dtype));
}

inline nb::object copy_out(const Image &image) {
  const std::shared_ptr<uint8_t> memory(new uint8_t[image.bytes()],
                                        std::default_delete<uint8_t[]>());
  copy_pixels(image, Image::packed(image.shape(), memory.get()));
  const size_t shape[] = {size_t(image.size.height), size_t(image.size.width),
                          size_t(image.channels)};
  return image_array(memory, image.depth, shape);
}

inline Image copy_in(nb::handle result, Buffer &buffer) {
  const auto array = nb::cast<nb::ndarray<nb::ro, nb::ndim<3>, nb::c_contig>>(result, false);
  const bool bytes = array.dtype() == nb::dtype<uint8_t>();
  if ((!bytes && array.dtype() != nb::dtype<float>()) || array.shape(2) < 1 ||
      array.shape(2) > max_channels)
    throw std::invalid_argument("a hook must return uint8 or float32, within the limit on bands");
  const Size size = checked_size(int64_t(array.shape(0)), int64_t(array.shape(1)));
  const Image image =
      Image::in(buffer, {size, int(array.shape(2)), bytes ? Depth::uint8 : Depth::float32});
  std::memcpy(image.data, array.data(), image.bytes());
  return image;
}

// The record is not to blame for what a user's function made of it.
inline Image copy_in_from_function(nb::handle result, Buffer &buffer) {
  try {
    return copy_in(result, buffer);
  } catch (const BadRecord &error) {
    throw UnsupportedRecord(FailureKind::misfit,
                            std::string("after the recipe's function, ") + error.what());
  }
}

// Python code lets go of the GIL and takes it back, perhaps after the interpreter began to exit.
inline nb::object call_python(nb::handle function, const nb::tuple &arguments) {
  PyObject *result = nullptr;
  take_gil_or_park([&] { result = PyObject_CallObject(function.ptr(), arguments.ptr()); });
  if (!result)
    throw nb::python_error();
  return nb::steal(result);
}

class HookCallbacks final : public PythonCallbacks {
public:
  explicit HookCallbacks(nb::handle hooks) : hooks_(hooks) {}

  Image decode(Bytes encoded, bool exif, PixelOptions pixels, Buffer &buffer) override {
    return decode_by("decode", encoded, buffer, exif, pixels.every_band,
                     pixels.every_bit || pixels.narrowing != 0, pixels.may_drop_bands,
                     pixels.has_integers);
  }

  int orientation(Bytes encoded) override {
    const WithGil locked;
    return nb::cast<int>(call("orientation", nb::make_tuple(to_python(encoded))));
  }

  Image decode_mask(Bytes encoded, bool with_colours, Buffer &buffer) override {
    return decode_by("decode_mask", encoded, buffer, with_colours);
  }

  // The function gets a copy, since it may keep or change what it is given.
  Image apply(int function, const Image &image, uint64_t seed, Buffer &buffer) override {
    const WithGil locked;
    return copy_in_from_function(call("apply", nb::make_tuple(function, copy_out(image), seed)),
                                 buffer);
  }

private:
  Image decode_by(const char *method, Bytes encoded, Buffer &buffer, auto... options) {
    const WithGil locked;
    const nb::object result = call(method, nb::make_tuple(to_python(encoded), options...));
    if (nb::isinstance<nb::str>(result))
      throw BadRecord(FailureKind::image, nb::cast<std::string>(result));
    return copy_in(result, buffer);
  }

  nb::object call(const char *name, const nb::tuple &arguments) {
    return call_python(nb::object(hooks_.attr(name)), arguments);
  }

  nb::handle hooks_;
};

} // namespace tonearm
