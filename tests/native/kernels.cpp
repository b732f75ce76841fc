// The kernels, with no codec and no Python, so that this also runs on an emulated CPU.
#include <cstdio>

#include "base/cpu.hpp"
#include "base/random.hpp"
#include "kernels/enhance_kernels.hpp"
#include "kernels/jpeg_kernels.hpp"
#include "recipes/route.hpp"
#include "records/crc32c.hpp"

using namespace tonearm;

namespace {

// What x86-64 gives. Batches must not depend on the machine.
constexpr uint64_t expected_digest = 0x0bca3acd2fd98f82;
constexpr uint64_t expected_jpeg_digest = 0xfa76350aab2457ef;

int failures = 0;

void check(bool holds, const char *what) {
  if (!holds && ++failures)
    std::printf("FAILED: %s\n", what);
}

Image noise(Buffer &buffer, Shape shape, Random &random) {
  const Image image = Image::in(buffer, shape);
  std::generate_n(image.data, image.bytes(), [&] { return uint8_t(random.bits()); });
  return image;
}

Size any_size(Random &random) { return {random.integer(1, 60), random.integer(1, 60)}; }

Step step_on_bytes(Random &random) {
  const auto kind = step::Enhance::Kind(random.integer(0, 9));
  const bool is_level = kind >= step::Enhance::Kind::posterize;
  return step::Enhance{kind, is_level ? random.integer(0, 8) : random.uniform(0, 0.5) * 3};
}

Step any_step(Size size, Random &random) {
  const auto near = [&](double value) { return random.uniform(value - 0.5, value + 0.5); };
  const Step steps[] = {
      step::Crop{{random.integer(-3, 9), random.integer(-3, 9), random.integer(1, 40),
                  random.integer(1, 40)}},
      step::Resize{any_size(random), Method(random.integer(0, 3))},
      step::Resize{any_size(random), Method(random.integer(0, 1))},
      step::Mirror{},
      step::Orient{random.integer(2, 8)},
      step::Affine{PerChannel(std::array<double, 4>{near(1), near(1), near(1), 1}),
                   PerChannel(std::array<double, 4>{near(9), near(0), near(3), 0})},
      step::Contrast{near(1)},
      step::Saturation{float(near(1))},
      step::Hue{float(near(0))},
      step::Clip{20, 200},
      step::Standardize{},
      step::Warp{{near(1), near(0), near(2), near(0), near(1), near(0)},
                 random.uniform() < 0.7,
                 Fill(std::array<double, 4>{1, 2, 3, 0})},
      step::Blur{random.integer(0, 9), near(1)},
      step::Erase{{0, 0, size.height / 2, size.width / 2}, 0, random.bits()},
  };
  return steps[random.bits() % std::size(steps)];
}

uint32_t render(uint64_t seed) {
  Random random(seed);
  Buffer source;
  const Image input = noise(source, {any_size(random), seed % 4 ? 3 : 1}, random);
  Steps steps{step_on_bytes(random)};
  for (Size size = input.size; steps.size() < 4; size = size_after(steps.back(), size))
    steps.push_back(any_step(size, random));
  std::vector<Stage> stages;
  const Rect window = find_route(steps, input.size, true, stages);
  Canvas canvas;
  canvas.begin(input.part(window), window);
  for (const Stage &stage : stages)
    stage.run(canvas);
  Shape shape = canvas.shape();
  shape.depth = Depth(random.integer(0, 3));
  std::vector<uint8_t> out(shape.bytes());
  canvas.write(out.data(), shape.depth, seed % 3 == 0);
  return crc32c(out);
}

// The last band of the result.
std::vector<float> last_band_after(const Steps &steps, const Image &input) {
  std::vector<Stage> stages;
  const Rect window = find_route(steps, input.size, true, stages);
  Canvas canvas;
  canvas.begin(input.part(window), window);
  for (const Stage &stage : stages)
    stage.run(canvas);
  const Shape shape = canvas.shape();
  std::vector<float> out(shape.row_values() * shape.size.height), band;
  canvas.write(reinterpret_cast<uint8_t *>(out.data()), Depth::float32, false);
  for (size_t i = shape.channels - 1; i < out.size(); i += shape.channels)
    band.push_back(out[i]);
  return band;
}

// Many bands take other loops than the kernels, and a pixel of them is wider than a Buffer's slack.
bool treats_bands_as_one(uint64_t seed) {
  Random random(seed);
  Buffer many_pixels, one_pixels;
  const Image many = noise(many_pixels, {any_size(random), random.integer(5, 90)}, random);
  const Image one = Image::in(one_pixels, {many.size, 1});
  for (size_t i = 0; i < one.bytes(); ++i)
    one.data[i] = many.data[(i + 1) * many.channels - 1];
  const Steps steps{step::Mirror{}, step::Resize{any_size(random), Method(random.integer(0, 4))},
                    step::Warp{{1, 0.2, -1, 0.1, 1, 0}, true, 7}, step::Affine{0.5, 3},
                    step::Resize{any_size(random), Method(random.integer(0, 4))}};
  return last_band_after(steps, many) == last_band_after(steps, one);
}

uint64_t digest() {
  check(crc32c(as_bytes("123456789")) == 0xE3069283, "the CRC32C of the standard's example");
  uint64_t hash = 0;
  for (uint64_t seed = 0; seed < 4000; ++seed)
    hash = extend_hash(hash, render(seed));
  Random random(0);
  Buffer rows, out;
  for (int channels = 1; channels <= colour_channels; ++channels) {
    const Image all = noise(rows, {{6, 999}, channels}, random);
    const Image filtered = all.part({1, 0, 5, 999}), unfiltered = Image::in(out, filtered);
    kernels().unfilter_paeth(filtered, all.row(0), unfiltered);
    hash = extend_hash(hash, crc32c({unfiltered.data, unfiltered.bytes()}));
  }
  return hash;
}

// Of each JPEG kernel's results, on random samples and coefficients.
uint64_t jpeg_digest() {
  const JpegKernels &kernel = jpeg_kernels();
  Random random(0);
  Buffer input, output;
  uint64_t hash = 0;
  for (int round = 0; round < 300; ++round) {
    const size_t width = random.integer(1, 150);
    const Image rows = noise(input, {{3, int(width) + 2}, 1}, random);
    uint8_t *const out = output.reserve(8 * width + 256);
    const auto add = [&](size_t bytes) { hash = extend_hash(hash, crc32c({out, bytes})); };
    kernel.ycbcr_to_rgb(rows.row(0), rows.row(1), rows.row(2), width, out);
    add(3 * width);
    kernel.upsample(rows.row(0) + 1, rows.row(1) + 1, width, {8, 7}, out);
    add(2 * width);

    for (size_t at = random.bits() % 40; at + 1 < rows.bytes(); at += random.integer(2, 90)) {
      rows.data[at] = 0xFF;
      rows.data[at + 1] = 0;
    }
    const auto [read, written] = kernel.unstuff({rows.data, rows.bytes()}, out);
    hash = extend_hash(hash, read);
    add(written);

    std::array<int16_t, 128> coefficients;
    QuantisationTable table;
    std::ranges::generate(coefficients, [&] { return int16_t(random.integer(-20, 20)); });
    std::ranges::generate(table, [&] { return uint16_t(random.integer(1, 12)); });
    hash = extend_hash(hash, kernel.inverse_dct({coefficients.data(), 64, 128, 1}, table, out, 16));
    add(128);
  }
  return hash;
}

// Several pairs of blocks, some with a coefficient that is out of range.
bool transforms_as_portable_code(uint64_t seed) {
  Random random(seed);
  const size_t count = random.integer(1, 7);
  std::vector<int16_t> coefficients(128 * count);
  QuantisationTable table;
  const int largest = seed % 2 ? 30 : 600;
  std::ranges::generate(coefficients, [&] { return int16_t(random.integer(-largest, largest)); });
  std::ranges::generate(table, [&] { return uint16_t(random.integer(2, 12)); });
  if (seed % 3 == 0)
    coefficients[64 * (random.bits() % (2 * count)) + random.bits() % 8] = 4500;
  const auto outcome = [&](const JpegKernels &kernel) {
    std::vector<uint8_t> out(128 * count);
    const bool is_in_range =
        kernel.inverse_dct({coefficients.data(), 64, 128, count}, table, out.data(), 16 * count);
    return is_in_range ? out : std::vector<uint8_t>();
  };
  return outcome(jpeg_kernels()) == outcome(portable_jpeg_kernels);
}

// Every colour that has this much red, less a few, so that the lengths vary.
bool enhances_as_portable_code(int red) {
  Random random(red);
  Buffer input, output;
  const size_t pixels = 256 * 256 - red % 11;
  const std::span rgb(input.reserve(3 * pixels), 3 * pixels);
  for (size_t i = 0; i < rgb.size(); ++i)
    rgb[i] = uint8_t(i % 3 == 0 ? red : i % 3 == 1 ? i / 3 : i / 3 >> 8);
  const int level = random.integer(0, 255), shift = random.integer(-127, 127);
  const auto factor = float(random.uniform(0, 3));
  const HsvChange change{float(random.uniform(0, 6)), factor, float(random.uniform(0, 2))};
  const auto outcome = [&](const EnhanceKernels &kernel) {
    const std::span out(output.reserve(rgb.size()), rgb.size());
    std::vector<uint64_t> sums{kernel.sum_grays(rgb)};
    kernel.blend_levels(rgb, level, factor, out.data());
    sums.push_back(crc32c(out));
    kernel.saturate(rgb, factor, out.data());
    sums.push_back(crc32c(out));
    kernel.change_hsv(rgb, change, out.data());
    sums.push_back(crc32c(out));
    kernel.turn_hue(rgb, shift, out.data());
    sums.push_back(crc32c(out));
    return sums;
  };
  return outcome(enhance_kernels()) == outcome(portable_enhance_kernels);
}

bool blurs_as_portable_code(uint64_t seed) {
  Random random(seed);
  const int radius = random.integer(0, 12), step = random.integer(1, 5);
  const size_t count = random.integer(1, 300), margin = radius * step;
  Buffer input;
  const Image image = noise(input, {{2 * radius + 1, int(count + 2 * margin)}, 1}, random);
  std::vector<const uint8_t *> rows;
  for (int y = 0; y < image.size.height; ++y)
    rows.push_back(image.row(y));
  std::vector<float> weights(radius + 1);
  std::ranges::generate(weights, [&] { return float(random.uniform(0, 2) / double(rows.size())); });
  const auto outcome = [&](const EnhanceKernels &kernel) {
    std::vector<float> sums(image.stride + EnhanceKernels::spare_values);
    std::vector<uint8_t> levels(count + EnhanceKernels::spare_values);
    kernel.blur_down(&rows[radius], weights, {sums.data(), image.stride});
    kernel.blur_across(&sums[margin], step, weights, {levels.data(), count});
    sums.resize(image.stride);
    levels.resize(count);
    return std::pair(sums, levels);
  };
  return outcome(enhance_kernels()) == outcome(portable_enhance_kernels);
}

// Large enough to be streamed, and to an address with any alignment.
bool pads_with_zeros(uint64_t seed) {
  Random random(seed);
  Buffer source;
  const Image input = noise(source, {any_size(random), 3}, random);
  const Shape padded{{random.integer(420, 440), random.integer(420, 440)}, 3, Depth(seed % 4)};
  Shape plain = padded;
  plain.size = input.size;
  Canvas canvas;
  canvas.begin(input, Rect::whole(input.size));
  std::vector<uint8_t> alone(plain.bytes()), expected(padded.bytes());
  canvas.write(alone.data(), plain.depth, false);
  copy_pixels(Image::packed(plain, alone.data()), Image::packed(padded, expected.data()));

  const size_t offset = 4 * random.integer(0, 15);
  std::vector<uint8_t> out(offset + padded.bytes(), 0xAA);
  canvas.write(&out[offset], padded.size, padded.depth, false);
  return std::ranges::equal(std::span(out).subspan(offset), expected);
}

} // namespace

// With any argument, every colour is compared, not a sixteenth of them.
int main(int count, char **) {
  for (int red = 0; red < 256; red += count > 1 ? 1 : 17)
    check(enhances_as_portable_code(red), "the colour kernels, against their portable versions");
  for (uint64_t seed = 0; seed < 200; ++seed)
    check(blurs_as_portable_code(seed), "the blur, against its portable version");
  for (const auto vector_code :
       {cpu::VectorCode::avx512, cpu::VectorCode::avx2, cpu::VectorCode::none}) {
    cpu::allow_vector_code(vector_code);
    const uint64_t found = digest();
    std::printf("%s: %#llx\n", cpu::describe().c_str(), static_cast<unsigned long long>(found));
    check(found == expected_digest, "the digest of 4,000 random recipes");
    const uint64_t of_jpeg = jpeg_digest();
    std::printf("JPEG: %#llx\n", static_cast<unsigned long long>(of_jpeg));
    check(of_jpeg == expected_jpeg_digest, "the digest of the JPEG kernels");
    for (uint64_t seed = 0; seed < 200; ++seed)
      check(transforms_as_portable_code(seed), "the inverse DCT, against its portable version");
    for (uint64_t seed = 0; seed < 12; ++seed)
      check(pads_with_zeros(seed), "a large padded image, against the image alone");
  }
  for (uint64_t seed = 0; seed < 40; ++seed)
    check(treats_bands_as_one(seed), "the last of many bands, against that band alone");
  return failures;
}
