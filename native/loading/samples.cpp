// The part of a Worker that takes one view's sample through the runs and joins of its recipe.
#include "loading/worker.hpp"

namespace tonearm {
namespace {

// Users' batches depend on these.
constexpr uint64_t user_function_stream = 0x4150504C59, join_stream = 0x4A4F494E;

} // namespace

// A sample's pieces are its own record, which is piece 0, and then its partners.
struct Worker::Task {
  Batch &batch;
  size_t slot;
  const View &view;
  Renderer &renderer;

  Batch &pieces() const { return *batch.pieces.at(slot); }
  bool has(size_t piece) const { return pieces().slots.at(piece).record >= 0; }
  size_t batch_size() const { return batch.slots.size(); }
  uint64_t key(size_t piece) const {
    const uint64_t own = extend_hash(batch.slots[slot].sample_key, view.number);
    return piece ? extend_hash(own, piece) : own;
  }
  Random random(size_t run, size_t piece) const {
    return Random(hash_of(key(piece), join_stream, view.plan.joins[run - 1].index()));
  }

  // A partner that fails is left out, and Python decides whether that is an error.
  void with_partner(size_t piece, auto work) const {
    try {
      if (has(piece))
        work();
    } catch (const std::exception &) {
      pieces().slots[piece].error = std::current_exception();
    }
  }
};

Canvas &Worker::make_sample(Batch &batch, size_t slot, size_t view) {
  const Task task{batch, slot, job_.views[view], renderers_[view]};
  const size_t last = task.view.plan.joins.size();
  joined_.resize(std::max(joined_.size(), last + 1));
  Targets targets = make(task, last, 0);
  if (task.view.is_traced) {
    const Trace &trace = geometry_.trace();
    batch.traced[view][slot] = {trace.matrix(), trace.crop_offset(), std::move(targets)};
  }
  return task.renderer.canvas();
}

Targets Worker::make(const Task &task, size_t run, size_t piece) {
  if (run == 0)
    return make_from_record(task, piece, nullptr);
  Sample sample = std::visit([&](const auto &known) { return join(known, task, run, piece); },
                             task.view.plan.joins[run - 1]);
  task.renderer.render_run(run, sample.image, task.key(piece));
  return follow(task, std::move(sample.targets));
}

Targets Worker::make_from_record(const Task &task, size_t piece, const Tile *tile) {
  if (piece)
    open_record(task.pieces(), piece);
  if (piece || tile)
    task.renderer.prepare(input_, task.key(piece), {boxes_for_draws_, task.batch.bucket}, tile);
  const Renderer::Need need = task.renderer.need();
  const Image pixels = input_.read(need.window, need.reduction);
  lap(&Timers::decoding);
  task.renderer.render(pixels);

  Targets targets;
  if (task.view.is_traced)
    geometry_.begin(input_, task.renderer, task.batch_size());
  for (const size_t target : task.view.targets) {
    targets.push_back(movers_[target]->move(geometry_));
    for (Origin &origin : targets.back().origins)
      origin.number = int64_t(piece);
  }
  lap(&Timers::transforming);
  return targets;
}

Targets Worker::follow(const Task &task, Targets targets) {
  if (!targets.empty())
    geometry_.begin(input_, task.renderer, task.batch_size());
  for (size_t number = 0; number < targets.size(); ++number)
    targets[number] = movers_[task.view.targets[number]]->follow(targets[number], geometry_);
  return targets;
}

Sample Worker::join(const join::Function &function, const Task &task, size_t run, size_t piece) {
  Targets targets = make(task, run - 1, piece);
  const Image image = task.renderer.canvas().toned_pixels();
  const RenderPlan &plan = task.view.plan;
  int number = plan.first_function;
  for (const Join &earlier : std::span(plan.joins).first(run - 1))
    number += std::holds_alternative<join::Function>(earlier);
  const uint64_t seed = hash_of(task.key(piece), user_function_stream, run);
  if (!function.takes_targets)
    return {callbacks_.apply(number, image, seed, joined_[run]), {}};
  return apply_to_sample_(number, {image, std::move(targets)}, task.batch.pieces.at(task.slot),
                          seed, joined_[run]);
}

Sample Worker::join(const join::Mosaic &mosaic, const Task &task, size_t run, size_t piece) {
  Random random = task.random(run, piece);
  const std::vector<Tile> tiles = mosaic.draw(task.has(piece + 1), random);
  Image image;
  std::vector<PlacedTargets> placed;
  const auto add = [&](size_t number) {
    Targets targets = make_from_record(task, piece + number, &tiles[number]);
    const Image pixels = task.renderer.canvas().toned_pixels();
    if (number == 0) {
      image = Image::in(joined_[run], {mosaic.size, pixels.channels, pixels.depth});
      paint(image, mosaic.fill);
    }
    require_same_form(image, pixels);
    const Rect area = task.renderer.tile_area();
    if (!area.empty())
      copy_pixels(pixels, image.part(area));
    placed.push_back({area, std::move(targets)});
  };
  add(0);
  for (size_t number = 1; number < tiles.size(); ++number)
    if (!tiles[number].clip.empty())
      task.with_partner(piece + number, [&] { add(number); });
  return {image, tiled(std::move(placed), task.batch_size())};
}

Sample Worker::join(const join::CopyPaste &op, const Task &task, size_t run, size_t piece) {
  return join_pair(task, run, piece, [&](Sample &own, Sample other, Random &random) {
    paste(own, std::move(other), op.fraction, random, task.batch_size());
  });
}

Sample Worker::join(const join::Mixup &mixup, const Task &task, size_t run, size_t piece) {
  return join_pair(task, run, piece, [&](Sample &own, Sample other, Random &random) {
    blend(own, std::move(other), mixup.draw(random), task.batch_size());
  });
}

Sample Worker::join_pair(const Task &task, size_t run, size_t piece, const Merge &merge) {
  Canvas &canvas = task.renderer.canvas();
  Sample own{{}, make(task, run - 1, piece)};
  own.image = Image::in(joined_[run], canvas.toned_pixels());
  copy_pixels(canvas.pixels(), own.image);

  const size_t partner = piece + piece_count(std::span(task.view.plan.joins).first(run - 1));
  task.with_partner(partner, [&] {
    Targets targets = make(task, run - 1, partner);
    if (canvas.pixels().size != own.image.size) {
      task.renderer.crop_or_pad(own.image.size);
      targets = follow(task, std::move(targets));
    }
    require_same_form(own.image, canvas.toned_pixels());
    Random random = task.random(run, piece);
    merge(own, {canvas.pixels(), std::move(targets)}, random);
  });
  return own;
}

} // namespace tonearm
