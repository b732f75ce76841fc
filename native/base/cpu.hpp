// Which vector instructions may be used, decided at run time.
#pragma once

#include <string>

// For a function that is called only if use_avx2(). Variable shifts then take one operation.
#ifdef __x86_64__
#define TONEARM_BMI2 __attribute__((target("bmi,bmi2,popcnt")))
#else
#define TONEARM_BMI2
#endif

namespace tonearm::cpu {

enum class VectorCode { none, avx2, avx512 };

bool use_avx2();
// With VBMI and VNNI, as from Ice Lake and Zen 4. Older CPUs slow their clocks for AVX-512.
bool use_avx512();
bool use_hardware_crc();

// Tests hold vector code back, to compare it with its narrower and portable versions.
void allow_vector_code(VectorCode widest);

std::string describe();

} // namespace tonearm::cpu
