// The two ways in which work on a record fails. Python adds the shard, record and offset.
#pragma once

#include <stdexcept>

namespace tonearm {

// The record itself is damaged, so on_error="skip" may leave it out.
struct BadRecord : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// The record may be sound but the request cannot be met. Skipping would hide the mistake.
struct Refusal : std::runtime_error {
  using std::runtime_error::runtime_error;
};

} // namespace tonearm
