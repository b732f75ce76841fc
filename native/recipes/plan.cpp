#include "recipes/plan.hpp"

#include <cmath>
#include <numeric>

#include "base/random.hpp"
#include "codecs/exif.hpp"

namespace tonearm {
namespace {

// Stored floats have no agreed scale, so any that are not plainly levels fill the range.
step::Affine to_levels(const Image &floats) {
  float low = INFINITY, high = -INFINITY;
  for (int y = 0; y < floats.size.height; ++y)
    for (const float value : std::span(floats.row<float>(y), floats.row_values()))
      if (std::isfinite(value)) {
        low = std::min(low, value);
        high = std::max(high, value);
      }
  const bool already_levels = low >= 0 && high > 1 && high <= 255;
  const bool fractions = low >= 0 && high <= 1;
  const bool stretch = !already_levels && !fractions && high > low;
  const double scale = stretch ? 255 / (double(high) - low) : fractions ? 255 : 1;
  return {scale, stretch ? -low * scale : 0};
}

// The limit on pixels bounds memory only for as many channels as RGBA has.
void require_values_within_limit(std::span<const Stage> stages, int channels) {
  for (const Stage &stage : stages) {
    const Size size = stage.regions.wanted.size();
    if (int64_t(size.height) * size.width * channels > limits::image_pixels * colour_channels)
      throw UnsupportedRecord(
          FailureKind::over_limit,
          "the recipe makes an image of " + describe(size) + " with " + std::to_string(channels) +
              " bands, which at four bands a pixel is " + limits::over_image_pixels());
  }
}

void begin_trace(const InputImage &input, Trace &trace) {
  trace.begin(input.stored_size());
  if (input.orientation() != upright)
    trace.add(step::Orient{input.orientation()});
}

} // namespace

void Renderer::draw(Size size) {
  steps_.clear();
  draw_steps(plan_.runs[run_], size, sample_key_, steps_, {boxes_, bucket_});
}

void Renderer::run_stages() {
  for (const Stage &stage : stages_) {
    stage.run(canvas_);
    if (!plan_.fused)
      canvas_.toned_pixels();
  }
}

void Renderer::run_on_whole(const Image &image) {
  find_route(steps_, image.size, plan_.fused, stages_);
  canvas_.begin(image, Rect::whole(image.size));
  run_stages();
}

Renderer::Need Renderer::prepare(const InputImage &input, uint64_t sample_key,
                                 const DrawInputs &inputs, const Tile *tile) {
  run_ = 0;
  sample_key_ = sample_key;
  bucket_ = inputs.bucket;
  given_.reset();
  tile_.reset();
  boxes_.clear();
  if (!inputs.boxes.empty()) {
    Trace turning;
    begin_trace(input, turning);
    for (const MovedBox &moved : turning.move(inputs.boxes))
      boxes_.push_back(moved.box);
  }
  Size size = input.size();
  draw(size);
  if (tile) {
    const auto after = [](Size input, const Step &step) { return size_after(step, input); };
    tile_ = *tile;
    tile_area_ = tile->place(std::accumulate(steps_.begin(), steps_.end(), size, after), steps_);
  }
  need_.reduction = input.may_reduce() ? reduce_source(steps_, size) : 1;
  need_.window = find_route(steps_, size, plan_.fused, stages_);
  if (plan_.decode.channels > colour_channels)
    require_values_within_limit(stages_, plan_.decode.channels);
  need_.size = stages_.empty() ? size : stages_.back().regions.wanted.size();
  return need_;
}

void Renderer::trace(const InputImage &input, Trace &trace) const {
  given_ ? trace.begin(*given_) : begin_trace(input, trace);
  if (!given_ && need_.reduction > 1)
    trace.add_reduction(need_.reduction);
  for (const Step &step : steps_)
    trace.add(step);
  if (tile_)
    trace.add(step::Crop{Rect::whole(tile_->output).relative_to(tile_area_)});
}

Steps Renderer::steps_for_pair(const InputImage &input, Size stored_pair, bool with_values) const {
  const step::Orient turn{given_ ? upright : input.orientation()};
  Steps steps = draw_steps_for_pair(plan_.runs[run_], given_.value_or(input.size()), sample_key_,
                                    {boxes_, bucket_}, turn.size_after(stored_pair), with_values);
  if (turn.orientation != upright)
    steps.insert(steps.begin(), turn);
  return steps;
}

void Renderer::render(const Image &needed) {
  canvas_.begin(needed, need_.window);
  run_stages();
}

void Renderer::render_run(size_t run, const Image &image, uint64_t sample_key) {
  run_ = run;
  sample_key_ = sample_key;
  given_ = image.size;
  tile_.reset();
  boxes_.clear();
  draw(image.size);
  run_on_whole(image);
}

void Renderer::crop_or_pad(Size size) {
  const Image image = canvas_.toned_pixels();
  given_ = image.size;
  steps_.assign(1, step::Crop{Rect::whole(size)});
  run_on_whole(image);
}

Canvas &Renderer::display(const Image &whole, Size size) {
  steps_.assign(1, step::Resize{size, plan_.display_method});
  if (whole.depth == Depth::float32)
    steps_.push_back(to_levels(whole));
  run_on_whole(whole);
  return canvas_;
}

} // namespace tonearm
