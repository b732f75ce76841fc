// What the AVX-512 kernels share. They are called only if cpu::use_avx512().
#pragma once

#include <cstdint>

// GCC 12 warns of the vectors that its own intrinsics leave undefined on purpose.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <immintrin.h>
#pragma GCC diagnostic pop

#define AVX512 __attribute__((target("avx512f,avx512bw,avx512dq,avx512vl,avx512vbmi,avx512vnni")))
#define AVX512_INLINE [[gnu::always_inline]] AVX512 inline

namespace tonearm {

AVX512_INLINE __m512i repeat_pair(int first, int second) {
  return _mm512_set1_epi32(int32_t(uint16_t(first) | uint32_t(uint16_t(second)) << 16));
}

} // namespace tonearm
