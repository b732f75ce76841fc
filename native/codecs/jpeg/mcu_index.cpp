#include "codecs/jpeg/mcu_index.hpp"

#include <algorithm>
#include <functional>

namespace tonearm {
namespace {

constexpr uint64_t max_bits_for_lanes = 8 * (64 << 10);

// An encoder fills the last byte of its data with ones.
bool is_filled_with_ones(const uint8_t *data, size_t position) {
  const unsigned rest = (1u << -position % 8) - 1;
  return (data[position / 8] & rest) == rest;
}

} // namespace

bool McuIndex::restore(const JpegScan &scan, size_t room, Bytes stored) {
  scan_ = &scan;
  found_.clear();
  return points_.decode(scan, room, stored);
}

ScanFault McuIndex::build(const JpegScan &scan) {
  fault_ = ScanFault::none;
  skipper_.open(scan);
  for (uint32_t number = 0; is_in_step() && next_mcu() < scan.mcus(); ++number)
    pass_interval(number);
  return fault_;
}

void McuIndex::pass_interval(uint32_t number) {
  if (number >= scan_->intervals()) {
    fault_ = ScanFault::ran_out;
    return;
  }
  next_ = {scan_->interval_begin(number), {}};
  stop_ = std::min((number + 1) * scan_->interval_mcus(), scan_->mcus());
  limit_ = scan_->interval_end(number);

  while (may_go_on()) {
    const uint64_t bits_left = limit_ - std::min(next_.position, limit_);
    if (bits_left < BlockSkipper::min_bits_for_lanes)
      pass_mcu();
    else
      pass_in_lanes(uint32_t(std::min(bits_left, max_bits_for_lanes)));
  }
  if (is_in_step() && are_blocks_left_over())
    fault_ = ScanFault::blocks_left_over;
}

void McuIndex::pass_mcu() {
  found_.push_back(next_);
  const ScanFault fault = skipper_.skip_mcu(next_);
  if (next_.position > limit_)
    fault_ = ScanFault::ran_out;
  else if (fault != ScanFault::none)
    fault_ = fault;
}

void McuIndex::pass_in_lanes(uint32_t bits) {
  const uint32_t end = next_.position + bits;
  skipper_.run_lanes(next_.position, end, limit_);
  for (size_t lane = 0; lane < BlockSkipper::lane_count; ++lane)
    join_lane(skipper_.block_positions(lane));
  // Where the lanes were of no use, they would be of no more use a second time.
  while (may_go_on() && next_.position < end)
    pass_mcu();
}

// Follows the true stream until an MCU starts where one of the lane's does, and then the lane.
void McuIndex::join_lane(std::span<const uint32_t> positions) {
  const size_t blocks = scan_->blocks().size();
  while (may_go_on() && positions.size() > blocks && positions[blocks] <= limit_) {
    if (positions[0] > next_.position)
      pass_mcu();
    else if (positions[0] < next_.position)
      positions = positions.subspan(blocks);
    else
      return follow_lane(positions);
  }
}

// All that is left to do is to add up the DC coefficients.
void McuIndex::follow_lane(std::span<const uint32_t> positions) {
  const JpegScan &scan = *scan_;
  const std::span<const JpegScan::Block> blocks = scan.blocks();
  const size_t within = std::ranges::upper_bound(positions, limit_) - positions.begin();
  const size_t mcus = std::min<size_t>((within - 1) / blocks.size(), stop_ - next_mcu());
  found_.resize(found_.size() + mcus + 1);
  const std::span<McuStart> starts = std::span(found_).last(mcus + 1);
  for (size_t place = 0; place < blocks.size(); ++place) {
    const JpegScan::Block block = blocks[place];
    for (size_t mcu = 0; mcu < mcus; ++mcu) {
      const uint64_t coming = bits_at(scan.data(), positions[mcu * blocks.size() + place]);
      starts[mcu + 1].dc[block.component] += scan.symbol_at(block.dc, coming).value(coming);
    }
  }
  McuStart next = next_;
  for (size_t mcu = 0; mcu <= mcus; ++mcu) {
    next.position = positions[mcu * blocks.size()];
    std::ranges::transform(next.dc, starts[mcu].dc, next.dc.begin(), std::plus());
    starts[mcu] = next;
  }
  next_ = next;
  found_.pop_back();
}

// Call after an interval's last MCU. A decoder that lost its place soon falls back into step, so
// what it leaves over is whole MCUs that end where the data does. Extra bytes are not.
bool McuIndex::are_blocks_left_over() const {
  const uint8_t *const data = scan_->data();
  const Bytes rest = Bytes(data, limit_ / 8).subspan((next_.position + 7) / 8);
  // A few extra bytes can read as a block by chance, and so can a run of one value.
  constexpr size_t few = 8;
  if (is_filled_with_ones(data, next_.position) && rest.size() < few)
    return false;
  if (std::ranges::adjacent_find(rest, std::not_equal_to()) == rest.end())
    return false;

  uint32_t mcus = 0;
  McuStart spare = next_;
  for (; spare.position + 8 <= limit_; ++mcus)
    if (is_damage(skipper_.skip_mcu(spare)) || spare.position > limit_)
      return false;
  // Some cameras write more rows than the header has. They go on in the next interval, if any.
  const bool are_spare_rows =
      next_mcu() == scan_->mcus() &&
      (mcus % scan_->grid().width == 0 || (next_mcu() + mcus) % scan_->interval_mcus() == 0);
  return is_filled_with_ones(data, spare.position) && !are_spare_rows;
}

McuIndex::Entry McuIndex::at_or_before(uint32_t mcu) const {
  if (!found_.empty())
    return {mcu, found_[mcu]};
  const uint32_t point = mcu / points_.stride(), interval = mcu / scan_->interval_mcus();
  if (interval * scan_->interval_mcus() > point * points_.stride())
    return {interval * scan_->interval_mcus(), {scan_->interval_begin(interval), {}}};
  return {point * points_.stride(), points_.starts()[point]};
}

std::optional<McuIndex::Entry> McuIndex::stored_point_after(uint32_t mcu) const {
  const uint32_t point = mcu / points_.stride() + 1;
  if (point >= points_.starts().size())
    return std::nullopt;
  return Entry{point * points_.stride(), points_.starts()[point]};
}

} // namespace tonearm
