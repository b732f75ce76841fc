#include "base/cpu.hpp"
#include "bindings/common.hpp"
#include "codecs/jpeg/jpeg.hpp"
#include "codecs/png/png.hpp"

using namespace tonearm;

NB_MODULE(_native, module) {
  // A loader that is still alive at exit is not a leak worth telling its user about.
  nb::set_leak_warnings(false);

  module.def("set_limits", [](uint64_t record, int64_t pixels, int64_t scans, uint64_t batch) {
    limits::record_bytes = record;
    limits::image_pixels = pixels;
    limits::jpeg_scans = scans;
    limits::batch_bytes = batch;
  });
  module.def("allow_vector_code", cpu::allow_vector_code);
  module.def("describe_build", [] {
    return jpeg_library() + ", " + png_library() + ", " + inflate_library() + "; " +
           cpu::describe();
  });

  bind_enums(module);
  bind_records(module);
  bind_fetching(module);
  bind_recipes(module);
  bind_order(module);
  bind_batch(module);
  bind_loading(module);
  bind_targets(module);
  bind_packing(module);
}
