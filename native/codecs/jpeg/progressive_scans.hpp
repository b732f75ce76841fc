// The scans of a progressive JPEG: what each one holds, and its codes (ITU-T T.81, annexes B, G).
#pragma once

#include <optional>

#include "codecs/jpeg/frame.hpp"

namespace tonearm {

// A Huffman code, and what it means in one scan. Each scan has its own, so the table is small.
class ScanCode {
public:
  enum class Kind : uint8_t { unknown, number, sixteen_zeros, end_of_band };
  struct Entry {
    // The code's bits together with the `size` that follow it.
    uint8_t bits, size, zeros;
    Kind kind;

    // `coming` starts with the code.
    uint32_t following(uint64_t coming) const {
      return uint32_t(coming >> (64 - bits)) & ((1u << size) - 1);
    }
    int number(uint64_t coming) const {
      const int raw = int(following(coming)), all = (1 << size) - 1;
      return raw - (all & -(2 * raw <= all));
    }
  };

  // A number of over `max_size` bits is taken for an unknown code.
  void build(const HuffmanCode &code, bool is_ac, int max_size);

  // `coming` has at least 16 bits.
  Entry at(uint64_t coming) const {
    const Entry entry = table_[coming >> (64 - table_bits)];
    if (entry.bits) [[likely]]
      return entry;
    return entry_for(code_.word_at(coming));
  }

private:
  static constexpr int table_bits = 9;

  Entry entry_for(HuffmanCode::Word word) const;

  std::array<Entry, 1 << table_bits> table_;
  HuffmanCode code_;
  bool is_ac_;
  int max_size_;
};

struct ProgressiveScan {
  // A component, with the number of its ScanCode.
  struct Part {
    int component;
    size_t code;
  };
  std::array<Part, MAX_COMPS_IN_SCAN> parts;
  int part_count;
  // The band of the zigzag, and the lowest bit that the scan gives of each coefficient.
  uint32_t first, last, low_bit;
  bool is_refinement;
  // The MCUs between restarts, and where the scan lies in ScanBits.
  uint32_t interval_mcus;
  size_t first_interval, intervals;
};

class ProgressiveScans {
public:
  // `data` is all that follows the first scan's header. False unless the scans give every bit of
  // every coefficient once and in order, with only tables and comments between them.
  bool read(const jpeg_decompress_struct &handle, Bytes data);

  std::span<const ProgressiveScan> scans() const { return scans_; }
  const ScanCode &code(size_t number) const { return codes_[number]; }
  const ScanBits &bits() const { return bits_; }
  // How much of `data` they take.
  size_t bytes() const { return bytes_; }

private:
  struct Header {
    struct Part {
      int component, dc_table, ac_table;
    };
    std::array<Part, MAX_COMPS_IN_SCAN> parts;
    int part_count, first, last, high_bit, low_bit;
  };

  static Header first_header(const jpeg_decompress_struct &handle);
  std::optional<Header> next_header(const jpeg_decompress_struct &handle, Bytes &data);
  bool read_tables(Bytes segment);
  bool follows_on(const Header &header);
  bool add_scan(const jpeg_decompress_struct &handle, const Header &header, Bytes &data);

  std::vector<ProgressiveScan> scans_;
  std::vector<ScanCode> codes_;
  size_t code_count_ = 0, bytes_ = 0;
  ScanBits bits_;
  // The DC tables, then the AC tables, as last defined.
  std::array<std::optional<HuffmanCode>, 2 * NUM_HUFF_TBLS> tables_;
  uint32_t restart_interval_ = 0;
  // For each coefficient, the lowest bit that scans have given, or -1.
  std::array<std::array<int8_t, block_size>, MAX_COMPS_IN_SCAN> low_bits_;
  int incomplete_ = 0;
};

} // namespace tonearm
