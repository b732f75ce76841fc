#include "codecs/jpeg/progressive_scans.hpp"

#include <numeric>

namespace tonearm {
namespace {

constexpr uint8_t tables_marker = 0xC4, scan_marker = 0xDA, restart_interval_marker = 0xDD;
// Encoders write about ten. Each takes memory, and a place in every seek point.
constexpr size_t max_scans = 64;
constexpr int highest_low_bit = 13, coefficient_bits = 15;

uint32_t load_big_endian16(const uint8_t *at) { return at[0] << 8 | at[1]; }

std::optional<HuffmanCode> code_of(std::span<const uint8_t, 16> counts,
                                   std::span<const uint8_t, 256> values, bool is_ac) {
  HuffmanCode code;
  return code.build(counts, values, is_ac) ? std::optional(code) : std::nullopt;
}

std::optional<HuffmanCode> code_of(const JHUFF_TBL *table, bool is_ac) {
  return table ? code_of(std::span(table->bits).subspan<1>(), table->huffval, is_ac) : std::nullopt;
}

// The number of the only component that has this id.
std::optional<int> component_with(const jpeg_decompress_struct &handle, int id) {
  const std::span components(handle.comp_info, handle.num_components);
  if (std::ranges::count(components, id, &jpeg_component_info::component_id) != 1)
    return std::nullopt;
  return std::ranges::find(components, id, &jpeg_component_info::component_id)->component_index;
}

} // namespace

void ScanCode::build(const HuffmanCode &code, bool is_ac, int max_size) {
  code_ = code;
  is_ac_ = is_ac;
  max_size_ = max_size;
  auto next = table_.begin();
  code.for_each_word(table_bits, [&](HuffmanCode::Word word) {
    next = std::fill_n(next, table_.size() >> word.length, entry_for(word));
  });
  std::fill(next, table_.end(), Entry{});
}

[[gnu::noinline]] ScanCode::Entry ScanCode::entry_for(HuffmanCode::Word word) const {
  const uint8_t zeros = word.value >> 4, size = word.value & 15;
  if (word.length == 0 || size > max_size_)
    return {1, 0, 0, Kind::unknown};
  if (size > 0 || !is_ac_)
    return {uint8_t(word.length + size), size, zeros, Kind::number};
  if (zeros == 15)
    return {word.length, 0, zeros, Kind::sixteen_zeros};
  return {uint8_t(word.length + zeros), zeros, 0, Kind::end_of_band};
}

bool ProgressiveScans::read(const jpeg_decompress_struct &handle, Bytes data) {
  if (!handle.progressive_mode || !has_usual_frame(handle, data))
    return false;
  for (int number = 0; number < NUM_HUFF_TBLS; ++number) {
    tables_[number] = code_of(handle.dc_huff_tbl_ptrs[number], false);
    tables_[NUM_HUFF_TBLS + number] = code_of(handle.ac_huff_tbl_ptrs[number], true);
  }
  restart_interval_ = handle.restart_interval;
  for (auto &component : low_bits_)
    component.fill(-1);
  incomplete_ = handle.num_components * int(block_size);
  scans_.clear();
  code_count_ = 0;
  bits_.clear(data.size());

  Bytes rest = data;
  for (std::optional header = first_header(handle);; header = next_header(handle, rest)) {
    if (!header || !follows_on(*header) || !add_scan(handle, *header, rest))
      return false;
    if (incomplete_ == 0)
      break;
  }
  bits_.finish();
  bytes_ = size_t(rest.data() - data.data());
  return true;
}

ProgressiveScans::Header ProgressiveScans::first_header(const jpeg_decompress_struct &handle) {
  Header header{{}, handle.comps_in_scan, handle.Ss, handle.Se, handle.Ah, handle.Al};
  for (int number = 0; number < header.part_count; ++number) {
    const jpeg_component_info &info = *handle.cur_comp_info[number];
    header.parts[number] = {info.component_index, info.dc_tbl_no, info.ac_tbl_no};
  }
  return header;
}

// Moves `data` on to the next scan's own.
std::optional<ProgressiveScans::Header>
ProgressiveScans::next_header(const jpeg_decompress_struct &handle, Bytes &data) {
  Bytes segment;
  for (uint8_t marker = 0; marker != scan_marker;) {
    if (data.size() < 4 || data[0] != 0xFF)
      return std::nullopt;
    marker = data[1];
    const size_t length = load_big_endian16(&data[2]);
    if (length < 2 || length > data.size() - 2)
      return std::nullopt;
    segment = data.subspan(4, length - 2);
    data = data.subspan(2 + length);
    const bool is_comment = marker == JPEG_COM || marker >> 4 == JPEG_APP0 >> 4;
    if (marker == restart_interval_marker && segment.size() == 2)
      restart_interval_ = load_big_endian16(segment.data());
    else if (marker == tables_marker ? !read_tables(segment) : marker != scan_marker && !is_comment)
      return std::nullopt;
  }

  const int count = segment.empty() ? 0 : segment[0];
  if (count < 1 || count > MAX_COMPS_IN_SCAN || segment.size() != size_t(4 + 2 * count))
    return std::nullopt;
  const Bytes band = segment.last(3);
  Header header{{}, count, band[0], band[1], band[2] >> 4, band[2] & 15};
  for (int number = 0; number < count; ++number) {
    const std::optional<int> component = component_with(handle, segment[1 + 2 * number]);
    if (!component || (number > 0 && *component <= header.parts[number - 1].component))
      return std::nullopt;
    const uint8_t tables = segment[2 + 2 * number];
    header.parts[number] = {*component, tables >> 4, tables & 15};
  }
  return header;
}

bool ProgressiveScans::read_tables(Bytes segment) {
  constexpr size_t header_bytes = 17;
  while (segment.size() >= header_bytes) {
    const int kind = segment[0] >> 4, number = segment[0] & 15;
    const auto counts = segment.subspan<1, 16>();
    const size_t count = std::accumulate(counts.begin(), counts.end(), size_t{0});
    std::array<uint8_t, 256> values{};
    segment = segment.subspan(header_bytes);
    if (kind > 1 || number >= NUM_HUFF_TBLS || count > std::min(values.size(), segment.size()))
      return false;
    std::ranges::copy(segment.first(count), values.begin());
    tables_[kind * NUM_HUFF_TBLS + number] = code_of(counts, values, kind == 1);
    segment = segment.subspan(count);
  }
  return segment.empty();
}

// Whether the scan gives the next bits of its coefficients. They then count as given.
bool ProgressiveScans::follows_on(const Header &header) {
  const auto [parts, part_count, first, last, high_bit, low_bit] = header;
  const bool is_band =
      first == 0 ? last == 0 : first <= last && last < int(block_size) && part_count == 1;
  if (!is_band || low_bit > highest_low_bit || (high_bit != 0 && low_bit != high_bit - 1))
    return false;
  for (const Header::Part part : std::span(parts).first(part_count)) {
    auto &given = low_bits_[part.component];
    if (first > 0 && given[0] < 0)
      return false;
    for (int k = first; k <= last; ++k) {
      if (given[k] != (high_bit ? high_bit : -1))
        return false;
      given[k] = int8_t(low_bit);
      incomplete_ -= low_bit == 0;
    }
  }
  return true;
}

bool ProgressiveScans::add_scan(const jpeg_decompress_struct &handle, const Header &header,
                                Bytes &data) {
  ProgressiveScan scan{.parts = {},
                       .part_count = header.part_count,
                       .first = uint32_t(header.first),
                       .last = uint32_t(header.last),
                       .low_bit = uint32_t(header.low_bit),
                       .is_refinement = header.high_bit != 0,
                       .interval_mcus = restart_interval_ ? restart_interval_ : UINT32_MAX,
                       .first_interval = bits_.intervals(),
                       .intervals = 0};
  const bool is_ac = scan.first > 0;
  int blocks = 0;
  for (int number = 0; number < header.part_count; ++number) {
    const auto [component, dc_table, ac_table] = header.parts[number];
    blocks += handle.comp_info[component].h_samp_factor * handle.comp_info[component].v_samp_factor;
    scan.parts[number] = {component, code_count_};
    // The later bits of DC coefficients are stored plainly.
    if (!is_ac && scan.is_refinement)
      continue;
    const int table = is_ac ? ac_table : dc_table;
    if (table >= NUM_HUFF_TBLS || !tables_[is_ac * NUM_HUFF_TBLS + table])
      return false;
    codes_.resize(std::max(codes_.size(), code_count_ + 1));
    codes_[code_count_++].build(*tables_[is_ac * NUM_HUFF_TBLS + table], is_ac,
                                scan.is_refinement ? 1 : coefficient_bits - header.low_bit);
  }
  data = bits_.append(data);
  scan.intervals = bits_.intervals() - scan.first_interval;
  scans_.push_back(scan);
  return scans_.size() <= max_scans && (header.part_count == 1 || blocks <= D_MAX_BLOCKS_IN_MCU);
}

} // namespace tonearm
