#include "records/crc32c.hpp"

#include <array>

#include "base/cpu.hpp"

#if defined(__x86_64__)
#include <nmmintrin.h>
#define CRC_INSTRUCTIONS __attribute__((target("sse4.2")))
#define CRC_WORD _mm_crc32_u64
#define CRC_BYTE _mm_crc32_u8
#elif defined(__aarch64__) && defined(__clang__)
#define CRC_INSTRUCTIONS __attribute__((target("crc")))
#define CRC_WORD __builtin_arm_crc32cd
#define CRC_BYTE __builtin_arm_crc32cb
#elif defined(__aarch64__)
#include <arm_acle.h>
#define CRC_INSTRUCTIONS __attribute__((target("+crc")))
#define CRC_WORD __crc32cd
#define CRC_BYTE __crc32cb
#endif

namespace tonearm {
namespace {

using CrcTable = std::array<uint32_t, 256>;

// after_zeros[n][b] is the state that byte b leaves once n zero bytes have followed it.
const std::array<CrcTable, 8> after_zeros = [] {
  std::array<CrcTable, 8> tables{};
  for (uint32_t byte = 0; byte < 256; ++byte) {
    uint32_t state = byte;
    for (CrcTable &table : tables) {
      for (int bit = 0; bit < 8; ++bit)
        state = (state >> 1) ^ (state & 1 ? 0x82F63B78u : 0);
      table[byte] = state;
    }
  }
  return tables;
}();

uint32_t advance_portable(uint32_t state, Bytes bytes) {
  for (; bytes.size() >= 8; bytes = bytes.subspan(8)) {
    const uint64_t word = load<uint64_t>(bytes.data()) ^ state;
    state = 0;
    for (int i = 0; i < 8; ++i)
      state ^= after_zeros[7 - i][uint8_t(word >> 8 * i)];
  }
  for (const uint8_t byte : bytes)
    state = (state >> 8) ^ after_zeros[0][uint8_t(state ^ byte)];
  return state;
}

#ifdef CRC_INSTRUCTIONS

constexpr size_t lane_bytes = 512;

// A CRC is linear, so moving a state past a lane of zeros takes one look-up for each of its bytes.
const std::array<CrcTable, 4> past_lane = [] {
  const std::array<uint8_t, lane_bytes> zeros{};
  std::array<CrcTable, 4> tables{};
  for (int i = 0; i < 4; ++i)
    for (uint32_t byte = 0; byte < 256; ++byte)
      tables[i][byte] = advance_portable(byte << 8 * i, zeros);
  return tables;
}();

uint32_t skip_lane(uint64_t state) {
  return past_lane[0][uint8_t(state)] ^ past_lane[1][uint8_t(state >> 8)] ^
         past_lane[2][uint8_t(state >> 16)] ^ past_lane[3][uint8_t(state >> 24)];
}

// The instruction takes three cycles but one can start every cycle, so three lanes run at once.
CRC_INSTRUCTIONS uint32_t advance_hardware(uint32_t state, Bytes bytes) {
  for (; bytes.size() >= 3 * lane_bytes; bytes = bytes.subspan(3 * lane_bytes)) {
    uint64_t first = state, second = 0, third = 0;
    for (const uint8_t *at = bytes.data(); at < bytes.data() + lane_bytes; at += 8) {
      first = CRC_WORD(first, load<uint64_t>(at));
      second = CRC_WORD(second, load<uint64_t>(at + lane_bytes));
      third = CRC_WORD(third, load<uint64_t>(at + 2 * lane_bytes));
    }
    state = skip_lane(skip_lane(first) ^ second) ^ uint32_t(third);
  }
  for (; bytes.size() >= 8; bytes = bytes.subspan(8))
    state = uint32_t(CRC_WORD(state, load<uint64_t>(bytes.data())));
  for (const uint8_t byte : bytes)
    state = CRC_BYTE(state, byte);
  return state;
}

#endif

} // namespace

uint32_t crc32c(Bytes bytes) {
#ifdef CRC_INSTRUCTIONS
  if (cpu::use_hardware_crc())
    return ~advance_hardware(~0u, bytes);
#endif
  return ~advance_portable(~0u, bytes);
}

} // namespace tonearm
