// Finds where every record of a plain shard lies.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "records/label_rows.hpp"
#include "records/source.hpp"

namespace tonearm {

struct ShardIndex {
  // Where each record starts, then where the last one ends.
  std::vector<uint64_t> offsets;
  // Each payload's stored checksum, which ties the index to the file's content.
  std::vector<uint32_t> checksums;
  // A damaged stretch counts as one record, so that those after it keep their numbers.
  std::map<uint64_t, std::string> damage;
};

// Reads only the frames' headers and footers unless `check_payloads`, or there are `labels` to
// be given each intact payload. Only `check_payloads` counts a wrong payload as damage.
// `checkpoint` is called now and then, and may throw to end the scan.
ShardIndex scan_shard(const Source &source, bool check_payloads,
                      const std::function<void()> &checkpoint, LabelRows *labels = nullptr);

} // namespace tonearm
