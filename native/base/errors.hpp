// How work on a record fails. Python adds the shard, record and offset.
#pragma once

#include <stdexcept>
#include <string>

namespace tonearm {

// Code decides by this, never by a message's words.
enum class FailureKind {
  // A record's header, or the compressed stream around it, is broken.
  framing,
  checksum,
  // The file no longer holds what its index says.
  shard_changed,
  file_access,
  not_an_example,
  // The image file cannot be decoded.
  image,
  // The record is not of the form that the schema says.
  schema,
  // It has more bands than are read.
  bands,
  label,
  // A box, mask, point or other target cannot be read.
  annotation,
  over_limit,
  out_of_memory,
  // The recipe or the model cannot take this image.
  misfit,
};

struct Failure : std::runtime_error {
  Failure(FailureKind kind, const std::string &problem) : runtime_error(problem), kind(kind) {}

  FailureKind kind;
};

// The record itself is damaged, so on_error="skip" may leave it out.
struct BadRecord : Failure {
  using Failure::Failure;
};

// The record may be intact but the request cannot be met. Skipping would hide the mistake.
struct UnsupportedRecord : Failure {
  using Failure::Failure;
};

} // namespace tonearm
