// Stands in for libFuzzer under any compiler: runs each input, then seeded changes to it.
#include <cstdio>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <vector>

#include "base/random.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int main(int count, char **folders) {
  int inputs = 0;
  for (int number = 1; number < count; ++number)
    for (const auto &entry : std::filesystem::directory_iterator(folders[number])) {
      std::ifstream file(entry.path(), std::ios::binary);
      const std::vector<uint8_t> input(std::istreambuf_iterator<char>(file), {});
      tonearm::Random random(input.size());
      for (int round = 0; round < 200; ++round, ++inputs) {
        const size_t size = round % 8 == 7 ? random.bits() % (input.size() + 1) : input.size();
        std::vector<uint8_t> changed(input.begin(), input.begin() + long(size));
        for (int change = 0; change < round % 4 && size; ++change)
          changed[random.bits() % size] = uint8_t(random.bits());
        LLVMFuzzerTestOneInput(changed.data(), size);
      }
    }
  std::printf("%s: %d inputs\n", folders[0], inputs);
  return inputs == 0;
}
