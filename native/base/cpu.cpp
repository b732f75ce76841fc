#include "base/cpu.hpp"

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tonearm::cpu {
namespace {

struct Features {
  bool avx2 = false, crc = false;
};

Features detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_bmi2 = __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  return {__builtin_cpu_supports("avx2") && has_bmi2, bool(__builtin_cpu_supports("sse4.2"))};
#elif defined(__aarch64__) && defined(__linux__)
  return {false, (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0};
#elif defined(__ARM_FEATURE_CRC32)
  return {false, true};
#else
  return {};
#endif
}

const Features present = detect();
std::atomic<bool> vector_code{true};

} // namespace

bool use_avx2() { return present.avx2 && vector_code.load(std::memory_order_relaxed); }
bool use_hardware_crc() { return present.crc && vector_code.load(std::memory_order_relaxed); }
void allow_vector_code(bool allowed) { vector_code = allowed; }

std::string describe() {
  return std::string(use_avx2() ? "AVX2" : "portable") + " kernels, " +
         (use_hardware_crc() ? "hardware" : "table") + " CRC32C";
}

} // namespace tonearm::cpu
