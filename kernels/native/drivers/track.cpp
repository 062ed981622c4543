#include "drivers/track.h"

#include <cmath>
#include <cstring>

#include "core/pool.h"
#include "core/unaligned.h"
#include "drivers/bordered_image.h"

namespace transom {
namespace {

constexpr s32 kWhole = 1 << 14;
// A point takes about as long as moving this many bytes for each pixel of its patch.
constexpr Index kBytesPerSample = 64;

struct Point {
  f32 x, y;

  Point operator+(Point other) const { return {x + other.x, y + other.y}; }
  Point operator-(Point other) const { return {x - other.x, y - other.y}; }
  Point operator*(f32 factor) const { return {x * factor, y * factor}; }
};

Point point_at(const Array& points, Index number) {
  const Byte* const place = points.data + number * points.strides[0];
  return {value_at<f32>(place), value_at<f32>(place + points.strides[1])};
}

f32 scaled(s64 sum) { return static_cast<f32>(sum) * 0x1p-20f; }

// [H, W] as [H, W, 1].
Array with_channel(Array plane) {
  plane.shape[plane.rank] = 1, plane.strides[plane.rank++] = plane.itemsize;
  return plane;
}

}  // namespace

class Track::Tracker {
 public:
  Tracker(const Track& kernel, const Image& previous, const Image& current)
      : loops_(kernel.loops_),
        level_(kernel.level_),
        previous_(previous),
        current_(current),
        size_(level_.size),
        half_{(size_ - 1) * 0.5f, (size_ - 1) * 0.5f} {}

  // Moves q, and returns whether the point is still found.
  bool track(Point point, Point& q) {
    const Point p = point * level_.point_scale - half_;
    if (!is_inside(p)) return false;
    s64 squares[3];
    loops_.sample(patch_at(previous_, p, 1), present_at(p), wanted_, squares);
    const f32 a = scaled(squares[0]), b = scaled(squares[1]), c = scaled(squares[2]);
    const f32 d = a * c - b * b, spread = std::sqrt((a - c) * (a - c) + 4 * b * b);
    if (d < 0x1p-23f || (a + c - spread) / (2 * size_ * size_) < level_.min_eigenvalue)
      return false;

    Point r = q - half_, last{INFINITY, INFINITY};
    for (Index turn = 0; turn < level_.iterations; ++turn) {
      if (!is_inside(r)) return false;
      s64 errors[2];
      loops_.compare(patch_at(current_, r, 0), wanted_, errors);
      const f32 ex = scaled(errors[0]), ey = scaled(errors[1]);
      const Point s = Point{b * ey - c * ex, b * ex - a * ey} * (1 / d);
      r = r + s, q = r + half_;
      if (s.x * s.x + s.y * s.y <= level_.epsilon * level_.epsilon) break;
      if (std::abs(s.x + last.x) < 0.01f && std::abs(s.y + last.y) < 0.01f) {
        q = q - s * 0.5f;
        break;
      }
      last = s;
    }
    return is_inside(q - half_);
  }

 private:
  static constexpr Index kCopySide = round_up(kLargestPatch, kPatchStep) + 3;

  static Index whole_part(f32 value) {
    const Index truncated = static_cast<Index>(value);
    return truncated - (value < truncated);
  }

  bool is_inside(Point p) const {
    return p.x >= -size_ && p.x < previous_.width() && p.y >= -size_ && p.y < previous_.height();
  }

  Present present_at(Point p) const {
    const auto within = [this](Index cell) { return std::clamp<Index>(cell, 0, size_ + 1); };
    const Index x = whole_part(p.x), y = whole_part(p.y);
    return {within(-y), within(previous_.height() - y), within(-x), within(previous_.width() - x)};
  }

  // With `margin` more pixels on every side. They are copied only if the image lacks some.
  Patch patch_at(const Image& image, Point p, Index margin) {
    const Index x = whole_part(p.x), y = whole_part(p.y);
    const f32 fx = p.x - x, fy = p.y - y, cx = 1 - fx, cy = 1 - fy;
    const auto weight = [](f32 share) { return static_cast<s16>(std::lrint(share * kWhole)); };
    Patch patch{nullptr, kCopySide, size_, {weight(cx * cy), weight(fx * cy), weight(cx * fy)}};
    patch.weights[3] = kWhole - patch.weights[0] - patch.weights[1] - patch.weights[2];

    if (image.has_dense_rows() && std::min(x, y) >= margin && y + size_ + margin < image.height() &&
        x + round_up(size_, kPatchStep) + margin < image.width()) {
      patch.pixels = image.at(0, y, x), patch.pitch = image.pitch();
      return patch;
    }
    const BorderedImage mirrored(image, Border::kReflect101, 0);
    const Index side = size_ + 1 + 2 * margin;
    for (Index row = 0; row < side; ++row)
      mirrored.read(0, y - margin + row, x - margin, side, copy_ + row * kCopySide);
    patch.pixels = copy_ + margin * (kCopySide + 1);
    return patch;
  }

  const FlowLoops& loops_;
  const Level& level_;
  const Image &previous_, &current_;
  const Index size_;
  const Point half_;
  Template wanted_;
  Byte copy_[kCopySide * kCopySide];
};

Index Track::run(Arrays inputs, Arrays outputs) const {
  require(inputs.size() == 4 && outputs.size() == 2, "wrong operand count");
  const Array &points = inputs[2], &guesses = inputs[3], &tracked = outputs[0],
              &status = outputs[1];
  require(inputs[0].rank == 2 && inputs[1].rank == 2 && status.rank == 1 && status.itemsize == 1,
          "an operand has the wrong rank or type");
  const Array frames[] = {with_channel(inputs[0]), with_channel(inputs[1])};
  const Image previous(*target_.copy, frames[0], 1), current(*target_.copy, frames[1], 1);
  const Index count = status.shape[0];
  for (const Array* each : {&points, &guesses, &tracked})
    require(
        each->rank == 2 && each->itemsize == 4 && each->shape[0] == count && each->shape[1] == 2,
        "a list of points has the wrong shape or type");
  require(frames[0].size() > 0 && frames[1].size() > 0, "a frame is empty");

  const Index windows = target_.windows(count * level_.size * level_.size * kBytesPerSample, count);
  return parallel_ranges(target_.threads, windows, count, [&](Index begin, Index end) {
    Tracker tracker(*this, previous, current);
    for (Index number = begin; number < end; ++number) {
      checkpoint();
      Point q = point_at(guesses, number) * level_.guess_scale * 2;
      status.data[number * status.strides[0]] = tracker.track(point_at(points, number), q);
      Byte* const place = tracked.data + number * tracked.strides[0];
      std::memcpy(place, &q.x, sizeof q.x);
      std::memcpy(place + tracked.strides[1], &q.y, sizeof q.y);
    }
  });
}

}  // namespace transom
