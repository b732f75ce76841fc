// Which vector instructions may be used, decided at run time.
#pragma once

#include <string>

// For a function that is called only if use_avx2(). Variable shifts then take one operation.
#ifdef __x86_64__
#define TONEARM_BMI2 __attribute__((target("bmi,bmi2")))
#else
#define TONEARM_BMI2
#endif

namespace tonearm::cpu {

bool use_avx2();
bool use_hardware_crc();

// Tests turn vector code off to compare it with its portable version.
void allow_vector_code(bool allowed);

std::string describe();

} // namespace tonearm::cpu
