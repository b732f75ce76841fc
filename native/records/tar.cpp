#include "records/tar.hpp"

#include <algorithm>
#include <charconv>
#include <numeric>
#include <optional>
#include <set>
#include <utility>

#include "base/errors.hpp"
#include "base/limits.hpp"
#include "records/crc32c.hpp"

namespace tonearm {
namespace {

constexpr uint64_t block = 512;
constexpr size_t max_extended_header = 1 << 20, max_name = 4096, max_label = 256;
constexpr size_t max_members = 1024, max_extensions = 1024;

struct Member {
  enum class Type { file, hard_link, soft_link, sparse, other };

  std::string name{}, link{};
  Type type = Type::other;
  // Where its first header, and its content, begin.
  uint64_t start = 0, data = 0, size = 0;
};

std::string_view text_in(Bytes field) {
  const std::string_view text = as_text(field);
  return text.substr(0, text.find('\0'));
}

std::optional<uint64_t> parse_number(std::string_view text, int base) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  const bool is_whole = error == std::errc() && end == text.data() + text.size();
  return is_whole && value < uint64_t{1} << 62 ? std::optional(value) : std::nullopt;
}

// Octal between spaces, or GNU's big-endian bytes.
std::optional<uint64_t> number_in(Bytes field) {
  if (field[0] == 0x80) {
    uint64_t value = 0;
    for (const uint8_t byte : field.subspan(1)) {
      if (value >> 54)
        return std::nullopt;
      value = value << 8 | byte;
    }
    return value;
  }
  std::string_view text = text_in(field);
  text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
  return text.empty() ? 0 : parse_number(text.substr(0, text.find(' ')), 8);
}

uint32_t sum_of(Bytes bytes) { return std::accumulate(bytes.begin(), bytes.end(), uint32_t{0}); }

bool is_header(Bytes header) {
  const Bytes stored = header.subspan(148, 8);
  return number_in(stored) == sum_of(header) - sum_of(stored) + 8 * ' ';
}

Member::Type type_of(char flag, std::string_view name) {
  using enum Member::Type;
  if (flag == '0' || flag == '7' || flag == '\0')
    return name.ends_with('/') ? other : file;
  return flag == '1' ? hard_link : flag == '2' ? soft_link : flag == 'S' ? sparse : other;
}

// What the headers before a member's own say about it.
struct Overrides {
  std::optional<std::string> name, link;
  std::optional<uint64_t> size;
  bool is_sparse = false;

  // Each entry is "LENGTH key=value\n".
  bool read_pax(std::string_view text) {
    while (!text.empty() && text[0]) {
      const size_t space = text.find(' ');
      const uint64_t length = parse_number(text.substr(0, space), 10).value_or(0);
      if (space == text.npos || length < space + 2 || length > text.size())
        return false;
      const std::string_view entry = text.substr(space + 1, length - space - 2);
      const std::string_view key = entry.substr(0, entry.find('='));
      const std::string_view value = entry.substr(std::min(key.size() + 1, entry.size()));
      if (key == "path" || key == "GNU.sparse.name")
        name = value;
      else if (key == "linkpath")
        link = value;
      else if (key == "size" && !(size = parse_number(value, 10)))
        return false;
      is_sparse |= key.starts_with("GNU.sparse.");
      text.remove_prefix(length);
    }
    return true;
  }
};

// `read(offset, count)` gives bytes that last until it is called again.
template <typename Read> class Walker {
public:
  enum class Step { member, end, damaged, cut };

  Walker(Read read, uint64_t size) : read_(read), size_(size) {}

  // Whether zeros came after the last member, as they do in a whole archive.
  bool has_end_marker() const { return has_end_marker_; }

  // After damage, it goes on from the next block that is a header. Archives may be concatenated.
  Step next(Member &member) {
    Overrides overrides;
    for (member = {.start = at_}; at_ < size_;) {
      const Bytes header = read_(at_, std::min(block, size_ - at_));
      const bool is_first = member.start == at_, is_zeros = sum_of(header) == 0;
      if (header.size() < block && !(is_zeros && has_end_marker_))
        return stop();
      at_ += block;
      if (is_zeros && is_first) {
        has_end_marker_ = true;
        member.start = at_;
        continue;
      }
      has_end_marker_ = false;
      const auto size = is_header(header) ? number_in(header.subspan(124, 12)) : std::nullopt;
      if (!size)
        return Step::damaged;
      const char flag = char(header[156]);
      if (std::string_view("xXgLK").find(flag) == std::string_view::npos)
        return finish(member, header, overrides.size.value_or(*size), overrides);
      if (*size > max_extended_header)
        return Step::damaged;
      const Bytes content = read_(at_, *size);
      if (content.size() < *size)
        return stop();
      at_ += padded(*size);
      if (flag == 'L' || flag == 'K')
        (flag == 'L' ? overrides.name : overrides.link) = text_in(content);
      else if (flag == 'g')
        member.start = is_first ? at_ : member.start;
      else if (!overrides.read_pax(as_text(content)))
        return Step::damaged;
    }
    return member.start < at_ ? stop() : Step::end;
  }

private:
  static uint64_t padded(uint64_t size) { return (size + block - 1) / block * block; }

  Step stop() {
    at_ = size_;
    return Step::cut;
  }

  Step finish(Member &member, Bytes header, uint64_t size, const Overrides &overrides) {
    member.name = text_in(header.first(100));
    // GNU's format keeps other things where POSIX keeps the start of a long name.
    const std::string_view prefix = text_in(header.subspan(345, 155));
    if (text_in(header.subspan(257, 6)) == "ustar" && !prefix.empty())
      member.name = std::string(prefix) + "/" + member.name;
    member.name = overrides.name.value_or(member.name);
    member.link = overrides.link.value_or(std::string(text_in(header.subspan(157, 100))));
    if (std::max(member.name.size(), member.link.size()) > max_name)
      return Step::damaged;
    const char flag = char(header[156]);
    member.type = overrides.is_sparse ? Member::Type::sparse : type_of(flag, member.name);
    // GNU's map of a sparse file may go on in further blocks.
    for (bool more = flag == 'S' && header[482]; more && at_ + block <= size_; at_ += block) {
      const Bytes map = read_(at_, block);
      more = map.size() == block && map[504];
    }
    member.data = at_;
    member.size = flag >= '1' && flag <= '6' ? 0 : size;
    if (member.size > size_ - at_)
      return stop();
    at_ += padded(member.size);
    return Step::member;
  }

  Read read_;
  const uint64_t size_;
  uint64_t at_ = 0;
  bool has_end_marker_ = false;
};

struct SampleName {
  std::string_view key;
  std::string extension;
};

// Nothing for what WebDataset passes over: hidden files, and names like __this__ or with no dot.
std::optional<SampleName> sample_name(const Member &member) {
  const std::string_view name = member.name, top = name.substr(0, name.find('/'));
  const size_t base = name.rfind('/') + 1, dot = name.find('.', base);
  if (member.type == Member::Type::other || dot == name.npos || dot == base ||
      (top.starts_with("__") && top.ends_with("__")))
    return std::nullopt;
  SampleName parts{name.substr(0, dot), std::string(name.substr(dot + 1))};
  for (char &letter : parts.extension)
    letter = letter >= 'A' && letter <= 'Z' ? char(letter + 'a' - 'A') : letter;
  return parts;
}

// Reads ahead for as long as members are small. Between large ones it reads only the headers.
class ReadAhead {
public:
  explicit ReadAhead(const Source &source) : source_(source) {}

  Bytes read(uint64_t offset, size_t count) {
    if (offset < start_ || offset + count > start_ + held_.size()) {
      const bool is_near = offset >= start_ && offset <= start_ + held_.size() + min_ahead;
      ahead_ = is_near ? std::min(2 * ahead_, max_ahead) : min_ahead;
      buffer_.resize(std::max({buffer_.size(), count, ahead_}));
      held_ = source_.read(start_ = offset, std::span(buffer_).first(std::max(count, ahead_)));
    }
    const Bytes rest = held_.subspan(offset - start_);
    return rest.first(std::min(count, rest.size()));
  }

private:
  static constexpr size_t min_ahead = 8 << 10, max_ahead = 256 << 10;

  const Source &source_;
  std::vector<uint8_t> buffer_;
  Bytes held_;
  uint64_t start_ = 0;
  size_t ahead_ = min_ahead;
};

struct Entry {
  std::string name{};
  uint64_t start = 0, stop = 0;
  uint32_t size = 0, checksum = 0;
  std::string problem{};
};

void append(TarRecords &records, const Entry &entry) {
  if (!entry.problem.empty())
    records.damage[records.starts.size()] = entry.problem;
  records.names.add(entry.name);
  records.starts.push_back(entry.start);
  records.stops.push_back(entry.stop);
  records.sizes.push_back(entry.size);
  records.checksums.push_back(entry.checksum);
}

// Groups members into samples.
class Grouper {
public:
  Grouper(const TarOptions &options, TarIndex &index) : options_(options), index_(index) {}

  void add(const Member &member, const SampleName &name, const Entry &content, Bytes label) {
    if (!extensions_.empty() && name.key != sample_.name)
      flush();
    if (extensions_.empty()) {
      sample_ = {.name = std::string(name.key), .start = member.start};
      before_ = std::exchange(gap_, {});
    } else if (gap_) {
      spoil(std::exchange(gap_, {})->problem);
    }
    sample_.stop = content.stop;
    sample_.size += content.size;
    sample_.checksum += content.checksum;
    spoil(content.problem);
    if (member.type == Member::Type::hard_link || member.type == Member::Type::soft_link)
      spoil("its member " + member.name + " is only a link. Make the tar with --dereference " +
            "--hard-dereference");
    if (extensions_.size() == max_members)
      spoil("it has more than " + std::to_string(max_members) + " members");
    else if (!extensions_.insert(name.extension).second)
      spoil("the member " + member.name + " is there twice");
    if (name.extension == "cls" && member.size > max_label)
      spoil("its member " + member.name + " is too long for a label");
    else if (name.extension == "cls")
      label_ = as_text(label);
  }

  // Members may have been lost here.
  void add_gap(uint64_t offset, const std::string &problem) {
    if (!gap_)
      gap_ = Gap{offset, problem};
  }

  void finish() {
    if (!extensions_.empty())
      flush();
    add_placeholder(gap_);
  }

private:
  struct Gap {
    uint64_t offset;
    std::string problem;
    bool is_reported = false;
  };

  void spoil(const std::string &problem) {
    if (sample_.problem.empty())
      sample_.problem = problem;
  }

  bool is_image(std::string_view suffix) const {
    return std::ranges::find(options_.image_suffixes, suffix) != options_.image_suffixes.end();
  }

  void add_placeholder(const std::optional<Gap> &gap) {
    if (gap && !gap->is_reported) {
      append(index_.samples, {.start = gap->offset, .stop = gap->offset, .problem = gap->problem});
      index_.labels.add("");
    }
  }

  void flush() {
    // A sample beside a gap is whole if it has as many members as the last whole one had.
    const bool may_lack_members = extensions_.size() < usual_members_ || !usual_members_;
    for (std::optional<Gap> *gap : {&before_, &gap_})
      if (*gap && may_lack_members) {
        spoil((*gap)->problem);
        (*gap)->is_reported = true;
      }
    add_placeholder(before_);
    size_t images = 0, plain_images = 0;
    for (const std::string &extension : extensions_) {
      images += is_image(std::string_view(extension).substr(extension.rfind('.') + 1));
      plain_images += is_image(extension);
      if (index_.extensions.size() < max_extensions || index_.extensions.contains(extension))
        ++index_.extensions[extension];
    }
    index_.has_several_images |= plain_images > 1;
    if (sample_.problem.empty()) {
      usual_members_ = extensions_.size();
      if (!images)
        index_.imageless.push_back(index_.samples.starts.size());
    }
    append(index_.samples, sample_);
    index_.labels.add(std::exchange(label_, {}));
    extensions_.clear();
  }

  const TarOptions &options_;
  TarIndex &index_;
  Entry sample_;
  std::set<std::string> extensions_;
  std::string label_;
  // The gaps before and after the sample.
  std::optional<Gap> before_, gap_;
  size_t usual_members_ = 0;
};

Entry content_of(const Member &member, ReadAhead &reader, bool with_checksum) {
  Entry content{member.name, member.data, member.data + member.size, uint32_t(member.size)};
  if (member.type == Member::Type::sparse)
    content.problem = "the member " + member.name + " is a sparse file, which is not read";
  // One that is over the limit is refused when it is read.
  else if (with_checksum && member.size <= limits::record_bytes)
    content.checksum = crc32c(reader.read(member.data, member.size));
  return content;
}

} // namespace

TarIndex scan_tar(const Source &source, const TarOptions &options,
                  const std::function<void()> &checkpoint) {
  TarIndex index;
  Grouper grouper(options, index);
  ReadAhead reader(source);
  Walker walker([&](uint64_t at, size_t count) { return reader.read(at, count); }, source.size());
  using Step = decltype(walker)::Step;
  const auto add_gap = [&](uint64_t offset, const std::string &problem) {
    grouper.add_gap(offset, problem);
    index.broken = index.broken.empty() ? problem : index.broken;
  };
  bool keeps_members = options.members != TarOptions::Members::none;
  Member member;
  Step step;
  for (uint64_t steps = 0; (step = walker.next(member)) != Step::end; ++steps) {
    if (steps % 4096 == 0)
      checkpoint();
    if (step == Step::cut) {
      const std::string within = member.name.empty() ? "" : " in the member " + member.name;
      add_gap(member.start, "the tar is cut short" + within);
      break;
    }
    if (step == Step::damaged) {
      add_gap(member.start,
              "the tar's header at byte " + std::to_string(member.start) + " is damaged");
      continue;
    }
    if (member.type == Member::Type::other)
      continue;
    const Entry content = content_of(member, reader, options.checksums);
    if (const auto name = sample_name(member)) {
      const bool is_label = name->extension == "cls";
      const size_t label_bytes = std::min<uint64_t>(member.size, max_label);
      grouper.add(member, *name, content,
                  is_label ? reader.read(member.data, label_bytes) : Bytes());
      if (is_label && options.members == TarOptions::Members::unless_labelled)
        keeps_members = false;
    }
    if (!keeps_members)
      continue;
    if (member.type == Member::Type::hard_link || member.type == Member::Type::soft_link)
      index.links[index.members.starts.size()] =
          (member.type == Member::Type::hard_link ? "/" : "./") + member.link;
    append(index.members, content);
  }
  if (step == Step::end && !walker.has_end_marker())
    add_gap(source.size(), "the tar is cut short, or was never closed: it has no end marker");
  grouper.finish();
  return index;
}

void TarSample::parse(Bytes stored) {
  members.clear();
  const auto read = [&](uint64_t at, size_t count) {
    return stored.subspan(at, std::min<size_t>(count, stored.size() - at));
  };
  Walker walker(read, stored.size());
  using Step = decltype(walker)::Step;
  Member member;
  for (Step step; (step = walker.next(member)) != Step::end;) {
    auto name = sample_name(member);
    if (step != Step::member || (name && !members.empty() && name->key != key))
      throw BadRecord(FailureKind::framing, "its headers are not as they were when it was opened");
    if (name) {
      key = name->key;
      members.push_back({std::move(name->extension), stored.subspan(member.data, member.size)});
    }
  }
  if (members.empty())
    throw BadRecord(FailureKind::framing, "its members are no longer there");
}

const TarSample::Part *TarSample::find(std::string_view extension) const {
  const auto found = std::ranges::find(members, extension, &Part::extension);
  return found == members.end() ? nullptr : &*found;
}

uint32_t TarSample::checksum() const {
  uint32_t sum = 0;
  for (const Part &member : members)
    sum += crc32c(member.content);
  return sum;
}

} // namespace tonearm
