#include "codecs/jpeg/jpeg_scan.hpp"

#include <algorithm>

namespace tonearm {
namespace {

constexpr uint32_t last_coefficient = HuffmanCode::block_size - 1;
// The position is checked once an MCU, and no symbol takes over four bytes.
constexpr size_t overrun_bytes = D_MAX_BLOCKS_IN_MCU * HuffmanCode::block_size * 4 + 32;

// Where each coefficient of the zigzag lies. As in libjpeg, a run past the end lands on the last.
constexpr auto zigzag = [] {
  std::array<uint8_t, 2 * HuffmanCode::block_size> places{};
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

  int16_t read_difference(const HuffmanCode &dc) { return take(dc).value; }

  void read_ac(const HuffmanCode &ac, JCOEF *block) {
    for (size_t at = 0; at < last_coefficient;) {
      const Coefficient next = take(ac);
      block[zigzag[at += next.advance]] = next.value;
    }
  }

  void skip_ac(const HuffmanCode &ac) {
    for (uint32_t at = 0; at < last_coefficient;) {
      const uint32_t leap = ac.leap(bits.coming()), reached = at + leap / 64;
      // A full block has no end marker, and a leap knows nothing of where it is.
      if (reached <= last_coefficient ||
          reached - HuffmanCode::leap_ends_block < last_coefficient) {
        bits.refill();
        bits.drop(leap % 64);
        at = reached;
      } else {
        at += take(ac).advance;
      }
    }
  }

  BitReader bits;
  bool met_unknown_code = false;

private:
  struct Coefficient {
    uint32_t advance;
    int16_t value;
  };

  [[gnu::always_inline]] Coefficient take(const HuffmanCode &code) {
    // Looking up before the refill lets the two overlap.
    HuffmanCode::Symbol symbol = code.short_symbol(bits.coming());
    bits.refill();
    if (!symbol) [[unlikely]] {
      symbol = code.long_symbol(bits.coming());
      if (!symbol) {
        met_unknown_code = true;
        return {HuffmanCode::block_size, 0};
      }
    }
    const int16_t value = symbol.value(bits.coming());
    bits.drop(symbol.bits());
    return {symbol.advance(), value};
  }
};

} // namespace

bool JpegScan::open(jpeg_decompress_struct &handle, int left, int reduction) {
  const bool is_sequential = handle.Ss == 0 && handle.Se == last_coefficient &&
                             !handle.progressive_mode && !jpeg_has_multiple_scans(&handle);
  if (!is_sequential || handle.arith_code || !choose_codes(handle) ||
      !unstuff({handle.src->next_input_byte, handle.src->bytes_in_buffer}))
    return false;

  const int blocks_across = handle.comps_in_scan == 1 ? 1 : handle.max_h_samp_factor;
  const uint32_t mcu_width = DCTSIZE / reduction * blocks_across;
  first_wanted_ = left / mcu_width;
  end_wanted_ = (left + handle.output_width + mcu_width - 1) / mcu_width;
  columns_ = handle.MCUs_per_row;
  interval_mcus_ = handle.restart_interval ? handle.restart_interval : UINT32_MAX;
  column_ = 0;
  interval_ = 0;
  failed_ = false;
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
  mcus_left_ = interval_mcus_;
  last_dc_.fill(0);
}

void JpegScan::read(JBLOCKROW *blocks) {
  if (failed_)
    return;
  if (mcus_left_ == 0) {
    if ((failed_ = ++interval_ == interval_ends_.size()))
      return;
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
  failed_ = reader.met_unknown_code || position_ > 8 * interval_ends_[interval_];
}

} // namespace tonearm
