#include "loading/guesses.hpp"

#include "codecs/raw_evidence.hpp"

namespace tonearm {
namespace {

[[noreturn]] void refuse(const std::string &problem, const std::string &advice) {
  throw UnsupportedRecord(FailureKind::schema, problem + ". " + advice);
}

bool is_float(Number number) { return number == Number::float32 || number == Number::float64; }

// Whether a pixel of `pixel_bytes`, which the sample's did not have, is of another type.
bool has_other_width_of_value(const RawImage &input, size_t pixel_bytes) {
  const Number number = input.format.number;
  const size_t value_bytes = bytes_of(number);
  if (input.channels > 0) {
    const size_t found = pixel_bytes / input.channels;
    return pixel_bytes % input.channels == 0 && found != value_bytes &&
           (found == 1 || found == 2 || found == 4 || found == 8);
  }
  const size_t channels = pixel_bytes / value_bytes;
  if (pixel_bytes % value_bytes != 0 || (channels != 1 && channels != 3 && channels != 4))
    return true;
  if (value_bytes < 4)
    return channels == 4 && (looks_like_floats(input.bytes, pixel_bytes) ||
                             looks_like_integers(input.bytes, pixel_bytes));
  const auto looks_right = is_float(number) ? looks_like_floats : looks_like_integers;
  return !looks_right(input.bytes, value_bytes) &&
         std::ranges::any_of(input.bytes, [](uint8_t byte) { return byte != 0; });
}

void check_type(const Guesses &guesses, const RawImage &input, size_t pixels) {
  const size_t pixel_bytes = input.bytes.size() / pixels;
  // A length that no type explains is damage.
  if (pixel_bytes == 0 || input.bytes.size() % pixels != 0)
    return;
  if (pixel_bytes != guesses.pixel_bytes && has_other_width_of_value(input, pixel_bytes))
    refuse("its pixels, of " + std::to_string(pixel_bytes) +
               " bytes each, are of another type or have other bands than the sampled records'",
           *guesses.type);
  const size_t value_bytes = bytes_of(input.format.number);
  const bool expects_floats = is_float(input.format.number);
  const auto looks_wrong = expects_floats ? looks_like_integers : looks_like_floats;
  if (value_bytes >= 4 && looks_wrong(input.bytes, value_bytes))
    refuse(expects_floats ? "its pixels look like integers, where the sampled records have floats"
                          : "its pixels look like floats, where the sampled records have integers",
           *guesses.type);
}

} // namespace

RawImage checked_against(const Guesses &guesses, RawImage input, bool is_typed) {
  const size_t pixels = size_t(input.size.height) * input.size.width;
  const size_t length = input.bytes.size();
  if (guesses.shape && length != 0 &&
      length != pixels * input.channels * bytes_of(input.format.number))
    refuse("its image has " + std::to_string(length) + " bytes, which does not fit the " +
               describe(input.size) + " that was inferred from other records",
           *guesses.shape);
  if (guesses.type && !is_typed)
    check_type(guesses, input, pixels);
  try {
    input.channels = checked_channels(input);
  } catch (const UnsupportedRecord &refusal) {
    refuse(refusal.what(), guesses.bands);
  }
  if (guesses.sign && !is_typed && has_top_bit(input.bytes))
    refuse("it has 16-bit values that are either negative or above 32,767, and the sampled "
           "records do not show which",
           *guesses.sign);
  if (guesses.order && shows_other_order(input))
    refuse(input.format.order == PixelOrder::chw
               ? "its pixels look interleaved (HWC), unlike the sampled records'"
               : "its pixels look stored channel by channel (CHW), unlike the sampled records'",
           *guesses.order);
  if (guesses.shape && shows_other_width(input))
    refuse("its pixels show another width than that of the " + describe(input.size) +
               " that was inferred from other records",
           *guesses.shape);
  return input;
}

} // namespace tonearm
