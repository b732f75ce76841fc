// Tar files: their members, and the samples that WebDataset makes of them.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "records/source.hpp"

namespace tonearm {

// Strings end to end, as a Column reads them.
struct Strings {
  std::vector<uint8_t> text;
  std::vector<uint64_t> ends;

  void add(std::string_view one) {
    text.insert(text.end(), one.begin(), one.end());
    ends.push_back(text.size());
  }
};

// A record for each sample, or for each member.
struct TarRecords {
  // A sample's key, or a member's name.
  Strings names;
  // A sample reaches from its first header to its last byte. A member is only its content.
  std::vector<uint64_t> starts, stops;
  // Of the content: its bytes, and where they were asked for, the sum of each member's CRC32C.
  std::vector<uint32_t> sizes, checksums;
  std::map<uint64_t, std::string> damage;
};

struct TarIndex {
  TarRecords samples;
  // Each sample's `cls`, or nothing.
  Strings labels;
  // The samples that have no image.
  std::vector<uint64_t> imageless;
  // How many samples have each extension. Past a limit, new ones are not counted.
  std::map<std::string, uint64_t> extensions;
  // Whether some sample has more than one member whose whole extension is an image's.
  bool has_several_images = false;

  TarRecords members;
  // For a member that is a link: the name that it leads to, which begins with a slash if it
  // counts from the archive's root.
  std::map<uint64_t, std::string> links;
  // The first damage that may have cost members.
  std::string broken;
};

struct TarOptions {
  enum class Members { none, unless_labelled, all };

  // Such as "jpg", in lower case.
  std::vector<std::string> image_suffixes;
  Members members = Members::none;
  bool checksums = false;
};

// `checkpoint` is called now and then, and may throw to end the scan.
TarIndex scan_tar(const Source &source, const TarOptions &options,
                  const std::function<void()> &checkpoint);

// One sample, whose members point into the bytes that it was parsed from.
struct TarSample {
  struct Part {
    // In lower case.
    std::string extension;
    Bytes content;
  };

  std::string key;
  std::vector<Part> members;

  // Throws BadRecord unless these are whole members that have one key.
  void parse(Bytes stored);
  const Part *find(std::string_view extension) const;
  uint32_t checksum() const;
};

} // namespace tonearm
