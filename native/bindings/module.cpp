#include <cstdlib>
#ifdef __GLIBC__
#include <malloc.h>
#endif

#include "base/cpu.hpp"
#include "bindings/common.hpp"
#include "codecs/jpeg/decoder_choice.hpp"
#include "codecs/jpeg/jpeg.hpp"
#include "codecs/png/png.hpp"
#include "codecs/webp.hpp"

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
  module.def("allow_vector_code", [](bool allowed) {
    cpu::allow_vector_code(allowed ? cpu::VectorCode::avx512 : cpu::VectorCode::none);
  });
  module.def("allow_baseline_decoder", [](bool allowed) { baseline_decoder_is_allowed = allowed; });
  module.def("jpeg_counts", [] {
    return nb::make_tuple(jpeg_counts.by_libjpeg.load(), jpeg_counts.from_the_top.load(),
                          jpeg_counts.from_seek_points.load());
  });
  // glibc keeps freed memory that lies below any that is still in use.
  module.def("return_freed_memory", [] {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });
  module.def("describe_build", [] {
    return jpeg_library() + ", " + png_library() + ", " + inflate_library() + ", " +
           webp_library() + "; " + cpu::describe();
  });

  bind_enums(module);
  bind_records(module);
  bind_shards(module);
  bind_fetching(module);
  bind_recipes(module);
  bind_order(module);
  bind_batch(module);
  bind_layout(module);
  bind_loading(module);
  bind_targets(module);
  bind_packing(module);
}
