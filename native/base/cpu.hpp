// Which vector instructions may be used, decided at run time.
#pragma once

#include <string>

namespace tonearm::cpu {

bool use_avx2();
bool use_hardware_crc();

// Tests turn vector code off to compare it with its portable version.
void allow_vector_code(bool allowed);

std::string describe();

} // namespace tonearm::cpu
