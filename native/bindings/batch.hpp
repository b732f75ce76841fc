#pragma once

#include "bindings/common.hpp"
#include "loading/batch.hpp"

namespace tonearm {

// Calls the `apply_sample` method of `hooks`, from a thread that has let go of the GIL.
SampleCallback sample_callback(nb::handle hooks);

} // namespace tonearm
