// A number for each channel of an image, such as a fill or a scale.
#pragma once

#include <array>
#include <span>
#include <vector>

#include "base/image.hpp"

namespace tonearm {

// The last value stands for all channels after it. `Others` holds or views those beyond the fourth.
template <typename T, typename Others> class ChannelValues {
public:
  ChannelValues(T value = 0) { first_.fill(value); }
  explicit ChannelValues(std::span<const double> values) {
    for (size_t c = 0; c < first_.size(); ++c)
      first_[c] = T(values[std::min(c, values.size() - 1)]);
    if (values.size() > first_.size())
      others_ = Others(values.begin() + colour_channels, values.end());
  }

  int size() const { return colour_channels + int(others_.size()); }
  T operator[](int channel) const {
    if (channel < colour_channels)
      return first_[channel];
    return others_.empty() ? first_.back()
                           : T(others_[std::min(channel, size() - 1) - colour_channels]);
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
  Others others_;
};

// A step views its instruction's numbers, since copying steps must stay cheap for small images.
using Fill = ChannelValues<float, std::span<const double>>;
using PerChannel = ChannelValues<double, std::span<const double>>;
using OwnedPerChannel = ChannelValues<double, std::vector<double>>;

} // namespace tonearm
