// Which of a JPEG's oddities mean wrong pixels.
#pragma once

#include "base/errors.hpp"
#include "codecs/jpeg/block_skipper.hpp"

namespace tonearm {

inline constexpr const char *data_left_over = "Corrupt JPEG data: part of the scan is left over";

BadRecord undecodable_jpeg(FailureKind kind, const char *reason);

// These two judge the message that libjpeg has just raised about `encoded`.
FailureKind kind_of_error(const jpeg_decompress_struct &handle);
bool warning_means_damage(const jpeg_decompress_struct &handle, Bytes encoded);

// Throws BadRecord for a fault that leaves no doubt.
void require_no_damage(ScanFault fault);

// As far as the first marker, or all of `data`.
Bytes before_marker(Bytes data);
// For what libjpeg left unread of a scan that BaselineDecoder cannot read. False for padding, and
// for a few stray bytes.
bool is_scan_data(Bytes left_over);

} // namespace tonearm
