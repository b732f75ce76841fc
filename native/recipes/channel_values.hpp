// A number for each channel of a picture, such as a fill or a scale.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/image.hpp"

namespace tonearm {

// The last value stands for all channels after it. Gray and colour pictures need no heap memory.
template <typename T> class ChannelValues {
public:
  ChannelValues(T value = 0) { first_.fill(value); }
  explicit ChannelValues(std::span<const double> values) : ChannelValues(T(values.back())) {
    extend_to(int(values.size()));
    for (size_t c = 0; c < values.size(); ++c)
      at(int(c)) = T(values[c]);
  }

  int size() const { return colour_channels + int(others_.size()); }
  T operator[](int channel) const {
    if (channel < colour_channels)
      return first_[channel];
    return others_.empty() ? first_.back()
                           : others_[std::min(channel, size() - 1) - colour_channels];
  }

  // Gives each of that many channels a value of its own, which at() can then change.
  void extend_to(int channels) {
    if (channels > size())
      others_.resize(channels - colour_channels, (*this)[size()]);
  }
  T &at(int channel) {
    return channel < colour_channels ? first_[channel] : others_[channel - colour_channels];
  }

private:
  std::array<T, colour_channels> first_;
  std::vector<T> others_;
};

using Fill = ChannelValues<float>;

} // namespace tonearm
