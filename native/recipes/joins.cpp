#include "recipes/joins.hpp"

namespace tonearm {
namespace {

int nearest_pixel(double value) { return int(std::nearbyint(value)); }

Rect between(Point first, Point second) {
  const int top = nearest_pixel(std::min(first.y, second.y)),
            left = nearest_pixel(std::min(first.x, second.x));
  return {top, left, nearest_pixel(std::max(first.y, second.y)) - top,
          nearest_pixel(std::max(first.x, second.x)) - left};
}

int64_t room_of(const Tile &tile) {
  return tile.clip.empty() ? 0 : int64_t(tile.clip.height) * tile.clip.width;
}

// By Marsaglia and Tsang's method. A small shape gives values that only a logarithm can hold.
double log_of_gamma_draw(double shape, Random &random) {
  if (shape < 1) {
    const double boost = std::log(1 - random.uniform()) / shape;
    return boost + log_of_gamma_draw(shape + 1, random);
  }
  const double d = shape - 1.0 / 3;
  while (true) {
    const double x = normal(random), v = std::pow(1 + x / std::sqrt(9 * d), 3);
    if (v > 0 && std::log(1 - random.uniform()) < x * x / 2 + d * (1 - v + std::log(v)))
      return std::log(d * v);
  }
}

Join parse(const std::string &name, Arguments &given) {
  if (name == "function")
    return join::Function{given.take<bool>("takes_targets")};
  if (name == "copy_paste")
    return join::CopyPaste{given.number("fraction")};
  if (name == "mixup")
    return join::Mixup{given.number("alpha")};
  if (name != "mosaic")
    throw std::invalid_argument("there is no join named " + name);
  return join::Mosaic{given.size("size"),        given.interval("scale"),
                      given.number("translate"), given.take<Method>("method"),
                      given.colour("fill"),      given.number("min_visible"),
                      given.number("min_size"),  given.all_kept()};
}

} // namespace

Rect Tile::place(Size image, Steps &steps) const {
  const double factor = instruction::fitting_factor(image, output) * scale;
  const auto side = [&](int length) { return std::max(nearest_pixel(length * factor), 1); };
  const step::Resize resize{{side(image.height), side(image.width)}, method};
  if (resize.changes(image))
    steps.push_back(resize);
  const auto [height, width] = resize.size;
  const Rect whole{nearest_pixel(anchor.y) - int(corner.y * height),
                   nearest_pixel(anchor.x) - int(corner.x * width), height, width};
  const Rect area = whole.overlap(clip);
  // An image that is not seen still gives a pixel, for its channels and depth. That lies outside.
  steps.push_back(step::Crop{area.empty() ? Rect{0, 0, 1, 1} : area.relative_to(whole)});
  return area.empty() ? Rect{-2, -2, 0, 0} : area;
}

// The images meet at a point in the middle half of a sheet with twice the output's sides. The sheet
// is scaled and shifted, and the output is a window on it.
std::vector<Tile> join::Mosaic::draw(bool has_partners, Random &random) const {
  const double factor = scale.draw(random);
  const Point middle{size.width * random.uniform(0.5 - translate, 0.5 + translate),
                     size.height * random.uniform(0.5 - translate, 0.5 + translate)};
  const auto on_sheet = [&](double x, double y) {
    return Point{middle.x + x * factor * size.width, middle.y + y * factor * size.height};
  };
  const auto tile = [&](Point corner, Point anchor, Rect room) {
    const Rect clip = room.overlap(Rect::whole(size));
    return Tile{size, factor, method, corner, anchor, clip, min_visible, min_size};
  };
  if (!has_partners)
    return {tile({0.5, 0.5}, middle, Rect::whole(size))};

  const double across = random.uniform(-0.5, 0.5), down = random.uniform(-0.5, 0.5);
  const Point centre = on_sheet(across, down);
  std::vector<Tile> drawn;
  for (const Point corner : {Point{1, 1}, {0, 1}, {1, 0}, {0, 0}})
    drawn.push_back(
        tile(corner, centre, between(centre, on_sheet(1 - 2 * corner.x, 1 - 2 * corner.y))));
  // So that the sample's own record is the one that is surest to be seen.
  std::swap(drawn[0], *std::ranges::max_element(drawn, {}, room_of));
  return drawn;
}

double join::Mixup::draw(Random &random) const {
  const double own = log_of_gamma_draw(alpha, random), other = log_of_gamma_draw(alpha, random);
  return 1 / (1 + std::exp(other - own));
}

Join make_join(const std::string &name, Arguments::ByName arguments) {
  Arguments given(name, std::move(arguments));
  Join made = parse(name, given);
  given.require_all_taken();
  return made;
}

size_t piece_count(std::span<const Join> joins) {
  size_t count = 1;
  for (const Join &one : joins)
    if (!std::holds_alternative<join::Function>(one))
      count *= std::holds_alternative<join::Mosaic>(one) ? join::Mosaic::tiles : 2;
  return count;
}

} // namespace tonearm
