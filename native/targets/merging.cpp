#include "targets/merging.hpp"

namespace tonearm {
namespace {

template <typename T> void append(std::vector<T> &to, const std::vector<T> &more) {
  to.insert(to.end(), more.begin(), more.end());
}

MovedTarget concatenated(const std::vector<MovedTarget> &parts, size_t batch_size) {
  const MovedTarget &first = parts.at(0);
  MovedTarget all;
  size_t mask_bytes = 0;
  for (const MovedTarget &part : parts) {
    if (part.has_keypoints() != first.has_keypoints() || !part.pixels != !first.pixels)
      throw UnsupportedRecord(
          FailureKind::misfit,
          "the recipe's function gives masks or keypoints for only some images");
    for (const int64_t object : part.kept)
      all.kept.push_back(int64_t(all.stored_count) + object);
    all.stored_count += part.stored_count;
    append(all.origins, part.origins);
    append(all.boxes, part.boxes);
    append(all.visible, part.visible);
    append(all.points, part.points);
    mask_bytes += part.pixel_bytes;
  }
  if (first.has_keypoints())
    all.points_shape = {all.kept.size(), first.points_shape[1], 3};
  if (first.pixels) {
    all.pixels_shape = {all.kept.size(), first.pixels_shape[1], first.pixels_shape[2]};
    all.allocate(mask_bytes, batch_size);
    uint8_t *out = all.pixels.get();
    for (const MovedTarget &part : parts)
      out = std::copy_n(part.pixels.get(), part.pixel_bytes, out);
  }
  return all;
}

// Each byte of an id is a channel.
Image class_mask_of(const MovedTarget &mask) {
  const Size size{int(mask.pixels_shape.at(0)), int(mask.pixels_shape.at(1))};
  return Image::packed({size, mask.pixels_depth ? 1 : int(sizeof(int32_t))}, mask.pixels.get());
}

template <typename T> void blend_as(const Image &own, const Image &other, double own_share) {
  const size_t count = own.row_values();
  for (int y = 0; y < own.size.height; ++y) {
    T *__restrict a = own.row<T>(y);
    const T *__restrict b = other.row<T>(y);
    if constexpr (std::is_same_v<T, uint8_t>) {
      const uint16_t mine = uint16_t(own_share * 256 + 0.5), theirs = 256 - mine;
      for (size_t i = 0; i < count; ++i)
        a[i] = uint8_t(uint16_t(a[i] * mine + b[i] * theirs + 128) >> 8);
    } else {
      for (size_t i = 0; i < count; ++i)
        a[i] = float(own_share) * a[i] + float(1 - own_share) * b[i];
    }
  }
}

// The pixels of one object: a mask of 0 and 1 over `area`, or all of `area`.
struct Outline {
  Rect area;
  uint8_t *mask;

  static Outline of(const MovedTarget &objects, size_t object, Size size) {
    if (objects.pixels)
      return {Rect::whole(size), objects.pixels.get() + object * size.height * size_t(size.width)};
    const Box box = objects.box(object).clipped(Box::of(Rect::whole(size)));
    const int top = int(box.y0 + 0.5), left = int(box.x0 + 0.5);
    return {{top, left, int(box.y1 + 0.5) - top, int(box.x1 + 0.5) - left}, nullptr};
  }
  uint8_t *row(int y) const { return mask ? mask + size_t(y) * area.width : nullptr; }
  bool is_empty() const {
    return area.empty() || (mask && !std::memchr(mask, 1, size_t(area.height) * area.width));
  }
  void draw_on(const Image &sheet) const {
    const int width = area.width;
    for (int y = area.top; y < area.bottom(); ++y) {
      uint8_t *__restrict out = sheet.row(y) + area.left;
      if (const uint8_t *in = row(y))
        for (int x = 0; x < width; ++x)
          out[x] |= in[x];
      else
        std::fill_n(out, width, 1);
    }
  }
};

// Takes what is `pasted` out of an object's mask, box and keypoints.
void hide(MovedTarget &objects, size_t object, const Image &pasted) {
  if (objects.has_keypoints())
    for (size_t count = objects.points_shape[1], i = 0; i < count; ++i) {
      float *point = &objects.points[(object * count + i) * 3];
      if (point[0] >= 0 && point[0] < pasted.size.width && point[1] >= 0 &&
          point[1] < pasted.size.height && pasted.row(int(point[1]))[int(point[0])])
        point[2] = 0;
    }

  const Outline outline = Outline::of(objects, object, pasted.size);
  const Rect area = outline.area;
  size_t hidden = 0, shown = 0;
  std::optional<Rect> rest;
  for (int y = area.top; y < area.bottom(); ++y) {
    uint8_t *const mask = outline.row(y);
    if (mask && !std::memchr(mask, 1, area.width))
      continue;
    int first = -1, last = -1;
    for (int x = area.left; x < area.right(); ++x) {
      if (mask && !mask[x])
        continue;
      if (pasted.row(y)[x]) {
        ++hidden;
        if (mask)
          mask[x] = 0;
      } else {
        ++shown;
        first = first < 0 ? x : first;
        last = x;
      }
    }
    if (const Rect seen{y, first, 1, last + 1 - first}; first >= 0)
      rest = rest ? rest->joined(seen) : seen;
  }
  if (!hidden)
    return;
  objects.visible[object] *= double(shown) / double(shown + hidden);
  if (rest) {
    const auto [x0, y0, x1, y1] = objects.box(object).clipped(Box::of(*rest));
    std::ranges::copy(std::array{float(x0), float(y0), float(x1), float(y1)},
                      &objects.boxes[4 * object]);
  }
}

void copy_where(const Image &pasted, const Image &from, const Image &to) {
  const size_t pixel = to.pixel_bytes();
  for (int y = 0; y < to.size.height; ++y) {
    const uint8_t *const row = pasted.row(y), *const end = row + to.size.width;
    for (const uint8_t *start = std::find(row, end, 1); start < end;) {
      const uint8_t *const stop = std::find(start, end, 0);
      const size_t offset = (start - row) * pixel;
      std::memcpy(to.row(y) + offset, from.row(y) + offset, (stop - start) * pixel);
      start = std::find(stop, end, 1);
    }
  }
}

// At least one, if any has pixels. A box shows parts of its neighbours, so boxes go all together.
void choose(MovedTarget &objects, Size size, double fraction, Random &random) {
  std::vector<size_t> candidates;
  for (size_t object = 0; object < objects.kept.size(); ++object)
    if (Outline::of(objects, object, size).is_empty())
      objects.visible[object] = 0;
    else
      candidates.push_back(object);
  if (!objects.pixels || candidates.empty())
    return;
  std::vector<size_t> left_out;
  for (const size_t object : candidates)
    if (random.uniform() >= fraction)
      left_out.push_back(object);
  if (left_out.size() == candidates.size())
    left_out.erase(left_out.begin() + random.integer(0, int(left_out.size()) - 1));
  for (const size_t object : left_out)
    objects.visible[object] = 0;
}

} // namespace

void require_same_form(const Image &first, const Image &second) {
  if (first.channels != second.channels || first.depth != second.depth)
    throw UnsupportedRecord(FailureKind::misfit,
                            "its image has other channels or another type than the one that the "
                            "recipe joins it to");
}

Targets tiled(std::vector<PlacedTargets> tiles, size_t batch_size) {
  Targets joined;
  for (size_t number = 0; number < tiles.at(0).targets.size(); ++number) {
    std::vector<MovedTarget> parts;
    for (PlacedTargets &tile : tiles)
      parts.push_back(std::move(tile.targets[number]));
    if (parts[0].holds_objects()) {
      joined.push_back(concatenated(parts, batch_size));
      continue;
    }
    for (size_t n = 1; n < tiles.size(); ++n)
      if (const Rect area = tiles[n].area; !area.empty())
        copy_pixels(class_mask_of(parts[n]).part(area), class_mask_of(parts[0]).part(area));
    joined.push_back(std::move(parts[0]));
  }
  return joined;
}

void blend(Sample &own, Sample other, double own_share, size_t batch_size) {
  for (size_t number = 0; number < own.targets.size(); ++number)
    other.targets[number] = concatenated({own.targets[number], other.targets[number]}, batch_size);
  own.targets = std::move(other.targets);
  (own.image.depth == Depth::uint8 ? blend_as<uint8_t> : blend_as<float>)(own.image, other.image,
                                                                          own_share);
}

void paste(Sample &own, Sample other, double fraction, Random &random, size_t batch_size) {
  const Size size = own.image.size;
  MovedTarget &below = own.targets.at(0), &above = other.targets.at(0);
  choose(above, size, fraction, random);
  Buffer memory;
  const Image pasted = Image::in(memory, {size, 1});
  std::memset(pasted.data, 0, pasted.bytes());
  for (size_t object = 0; object < above.kept.size(); ++object)
    if (above.visible[object] > 0)
      Outline::of(above, object, size).draw_on(pasted);

  // This may be refused, so it comes before anything of the sample is changed.
  MovedTarget all = concatenated({below, above}, batch_size);
  for (size_t object = 0; object < below.kept.size(); ++object)
    hide(all, object, pasted);
  below = std::move(all);
  copy_where(pasted, other.image, own.image);
  for (size_t number = 1; number < own.targets.size(); ++number)
    copy_where(pasted, class_mask_of(other.targets[number]), class_mask_of(own.targets[number]));
}

} // namespace tonearm
