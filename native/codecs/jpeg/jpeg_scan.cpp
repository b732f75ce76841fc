#include "codecs/jpeg/jpeg_scan.hpp"

#include <algorithm>
#include <functional>

namespace tonearm {
namespace {

constexpr uint32_t last_coefficient = HuffmanCode::block_size - 1;
// The position is checked once an MCU, and no symbol takes over four bytes.
constexpr size_t overrun_bytes = D_MAX_BLOCKS_IN_MCU * HuffmanCode::block_size * 4 + 32;

// Where each coefficient of the zigzag lies. As in libjpeg, a run past the end lands on the last.
constexpr auto zigzag = [] {
  std::array<uint8_t, HuffmanCode::block_size + HuffmanCode::end_advance> places{};
  places.fill(last_coefficient);
  for (int diagonal = 0, next = 0; diagonal < 15; ++diagonal)
    for (int i = std::max(diagonal - 7, 0); i <= std::min(diagonal, 7); ++i)
      places[next++] = uint8_t(diagonal % 2 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i);
  return places;
}();

// No step branches on how many bits are held, since no CPU could predict that.
class BitReader {
public:
  BitReader(const uint8_t *data, size_t position) : next_(data + position / 8) {
    refill();
    drop(position % 8);
  }

  size_t position(const uint8_t *data) const { return size_t(next_ - data) * 8 - held_; }
  // At least 25 bits are good, and 56 after a refill.
  uint64_t coming() const { return coming_; }
  void refill() {
    coming_ |= __builtin_bswap64(load<uint64_t>(next_)) >> held_;
    next_ += (held_ ^ 63) / 8;
    held_ |= 56;
  }
  void drop(uint32_t bits) {
    coming_ <<= bits;
    held_ -= bits;
  }

private:
  const uint8_t *next_;
  uint64_t coming_ = 0;
  size_t held_ = 0;
};

class BlockReader {
public:
  explicit BlockReader(BitReader bits) : bits(bits) {}

  [[gnu::always_inline]] int16_t read_difference(const HuffmanCode &dc) { return take(dc).value; }

  void read_ac(const HuffmanCode &ac, JCOEF *block) {
    size_t at = 0;
    while (at < last_coefficient) {
      const Coefficient next = take(ac);
      block[zigzag[at += next.advance]] = next.value;
    }
    check_place(at, block[last_coefficient]);
  }

  [[gnu::always_inline]] void skip_ac(const HuffmanCode &ac) {
    for (uint32_t at = 0; at < last_coefficient;) {
      const uint32_t leap = ac.leap(bits.coming()), reached = at + leap / 64;
      // A full block has no end marker, and a leap knows nothing of where it is.
      if (reached <= last_coefficient ||
          reached - HuffmanCode::leap_ends_block < last_coefficient) {
        bits.refill();
        bits.drop(leap % 64);
        at = reached;
      } else {
        const Coefficient next = take(ac);
        check_place(at += next.advance, next.value);
      }
    }
  }

  BitReader bits;
  JpegScan::Fault fault = JpegScan::Fault::none;

private:
  struct Coefficient {
    uint32_t advance;
    int16_t value;
  };

  // Zeros past the end of a block do no harm.
  void check_place(size_t at, int16_t value) {
    if (at > last_coefficient && at < HuffmanCode::end_advance) [[unlikely]]
      if (value != 0)
        fault = JpegScan::Fault::overfull_block;
  }

  [[gnu::always_inline]] Coefficient take(const HuffmanCode &code) {
    // Looking up before the refill lets the two overlap.
    HuffmanCode::Symbol symbol = code.short_symbol(bits.coming());
    bits.refill();
    if (!symbol) [[unlikely]] {
      symbol = code.long_symbol(bits.coming());
      if (!symbol) {
        fault = JpegScan::Fault::unknown_code;
        return {HuffmanCode::end_advance, 0};
      }
    }
    const int16_t value = symbol.value(bits.coming());
    bits.drop(symbol.bits());
    return {symbol.advance(), value};
  }
};

// An encoder fills the last byte of its data with ones.
bool is_filled_with_ones(const uint8_t *data, size_t position) {
  const unsigned rest = (1u << -position % 8) - 1;
  return (data[position / 8] & rest) == rest;
}

} // namespace

bool JpegScan::open(jpeg_decompress_struct &handle, Bytes data, int left, int reduction) {
  const bool is_sequential =
      !handle.progressive_mode && !is_lossless(handle) && !jpeg_has_multiple_scans(&handle);
  if (!is_sequential || handle.arith_code || !choose_codes(handle) || !unstuff(data))
    return false;

  const int blocks_across = handle.comps_in_scan == 1 ? 1 : handle.max_h_samp_factor;
  const uint32_t mcu_width = DCTSIZE / reduction * blocks_across;
  first_wanted_ = left / mcu_width;
  end_wanted_ = (left + handle.output_width + mcu_width - 1) / mcu_width;
  columns_ = handle.MCUs_per_row;
  interval_mcus_ = handle.restart_interval ? handle.restart_interval : UINT32_MAX;
  column_ = 0;
  interval_ = 0;
  mcus_after_interval_ = columns_ * handle.MCU_rows_in_scan;
  fault_ = Fault::none;
  begin_interval();
  return true;
}

bool JpegScan::choose_codes(const jpeg_decompress_struct &handle) {
  const auto code_for = [&](int number, bool is_ac) -> const HuffmanCode * {
    HuffmanCode &code = codes_.at(is_ac * NUM_HUFF_TBLS + number);
    for (const Block &earlier : blocks_)
      if (earlier.dc == &code || earlier.ac == &code)
        return &code;
    const JHUFF_TBL &table = *(is_ac ? handle.ac_huff_tbl_ptrs : handle.dc_huff_tbl_ptrs)[number];
    return code.build(std::span(table.bits).subspan<1>(), table.huffval, is_ac) ? &code : nullptr;
  };
  codes_.resize(2 * NUM_HUFF_TBLS);
  blocks_.clear();
  for (const int component : std::span(handle.MCU_membership, handle.blocks_in_MCU)) {
    const jpeg_component_info &info = *handle.cur_comp_info[component];
    blocks_.push_back({component, code_for(info.dc_tbl_no, false), code_for(info.ac_tbl_no, true),
                       bool(info.component_needed)});
    if (!blocks_.back().dc || !blocks_.back().ac)
      return false;
  }
  return true;
}

// Stops at the first marker that is not the next restart. False if the file ends before one.
bool JpegScan::unstuff(Bytes data) {
  uint8_t *const start = buffer_.reserve(data.size() + overrun_bytes), *end = start;
  data_ = start;
  interval_ends_.clear();
  for (;;) {
    const size_t escape = as_text(data).find('\xFF');
    if (escape == std::string_view::npos || escape + 1 == data.size())
      return false;
    end = std::copy_n(data.data(), escape + 1, end);
    const uint8_t marker = data[escape + 1];
    data = data.subspan(escape + 2);
    if (marker == 0)
      continue;
    const bool is_restart = marker == JPEG_RST0 + interval_ends_.size() % 8;
    interval_ends_.push_back(--end - start);
    if (!is_restart)
      break;
  }
  std::fill_n(end, overrun_bytes, 0);
  return true;
}

void JpegScan::begin_interval() {
  position_ = interval_ ? 8 * interval_ends_[interval_ - 1] : 0;
  mcus_left_ = std::min(interval_mcus_, mcus_after_interval_);
  mcus_after_interval_ -= mcus_left_;
  last_dc_.fill(0);
}

// Call after an interval's last MCU. A decoder that lost its place soon falls back into step, so
// what it leaves over is whole MCUs that end where the data does. Stray bytes are not.
[[gnu::noinline]] bool JpegScan::are_blocks_left_over() const {
  const size_t end = interval_ends_[interval_];
  const Bytes rest = Bytes(data_, end).subspan((position_ + 7) / 8);
  // A few stray bytes can read as a block by chance, and so can a run of one value.
  constexpr size_t few = 8;
  if (is_filled_with_ones(data_, position_) && rest.size() < few)
    return false;
  if (std::ranges::adjacent_find(rest, std::not_equal_to()) == rest.end())
    return false;

  uint32_t mcus = 0;
  size_t position = position_;
  for (; position + 8 <= 8 * end; ++mcus) {
    BlockReader reader({data_, position});
    for (const Block &block : blocks_) {
      reader.read_difference(*block.dc);
      reader.skip_ac(*block.ac);
    }
    position = reader.bits.position(data_);
    if (reader.fault != Fault::none || position > 8 * end)
      return false;
  }
  // Some cameras write more rows than the header states. In a narrow picture, that is mere chance.
  constexpr uint32_t wide = 16;
  const bool are_spare_rows = mcus_after_interval_ == 0 && columns_ >= wide && mcus % columns_ == 0;
  return is_filled_with_ones(data_, position) && !are_spare_rows;
}

void JpegScan::read(JBLOCKROW *blocks) {
  if (fault_ != Fault::none)
    return;
  if (mcus_left_ == 0) {
    if (++interval_ == interval_ends_.size()) {
      fault_ = Fault::ran_out;
      return;
    }
    begin_interval();
  }
  --mcus_left_;
  const bool is_wanted = blocks && column_ >= first_wanted_ && column_ < end_wanted_;
  column_ = column_ + 1 == columns_ ? 0 : column_ + 1;

  BlockReader reader({data_, position_});
  for (size_t i = 0; i < blocks_.size(); ++i) {
    const Block block = blocks_[i];
    last_dc_[block.component] += reader.read_difference(*block.dc);
    if (is_wanted && block.is_needed) {
      (*blocks[i])[0] = last_dc_[block.component];
      reader.read_ac(*block.ac, *blocks[i]);
    } else {
      reader.skip_ac(*block.ac);
    }
  }
  position_ = reader.bits.position(data_);
  fault_ = position_ > 8 * interval_ends_[interval_] ? Fault::ran_out : reader.fault;
  if (mcus_left_ == 0 && fault_ == Fault::none && are_blocks_left_over())
    fault_ = Fault::blocks_left_over;
}

} // namespace tonearm
