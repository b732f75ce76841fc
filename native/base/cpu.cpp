#include "base/cpu.hpp"

#include <atomic>

#if defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace tonearm::cpu {
namespace {

struct Features {
  bool avx2 = false, crc = false, avx512 = false;
};

Features detect() {
#if defined(__x86_64__)
  __builtin_cpu_init();
  const bool has_bmi2 = __builtin_cpu_supports("bmi") && __builtin_cpu_supports("bmi2");
  const bool has_avx2 = __builtin_cpu_supports("avx2") && has_bmi2;
  const bool has_avx512 =
      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vbmi") &&
      __builtin_cpu_supports("avx512vnni");
  return {has_avx2, bool(__builtin_cpu_supports("sse4.2")), has_avx2 && has_avx512};
#elif defined(__aarch64__) && defined(__linux__)
  return {false, (getauxval(AT_HWCAP) & HWCAP_CRC32) != 0};
#elif defined(__ARM_FEATURE_CRC32)
  return {false, true};
#else
  return {};
#endif
}

const Features present = detect();
std::atomic<VectorCode> widest_allowed{VectorCode::avx512};

bool allows(VectorCode code) { return code <= widest_allowed.load(std::memory_order_relaxed); }

} // namespace

bool use_avx2() { return present.avx2 && allows(VectorCode::avx2); }
bool use_avx512() { return present.avx512 && allows(VectorCode::avx512); }
bool use_hardware_crc() { return present.crc && allows(VectorCode::avx2); }
void allow_vector_code(VectorCode widest) { widest_allowed = widest; }

std::string describe() {
  return std::string(use_avx512() ? "AVX-512"
                     : use_avx2() ? "AVX2"
                                  : "portable") +
         " kernels, " + (use_hardware_crc() ? "hardware" : "table") + " CRC32C";
}

} // namespace tonearm::cpu
