#include "drivers/region_kernels.h"

#include <cmath>
#include <optional>

#include "core/unaligned.h"

namespace transom {
namespace {

// From here on f32 cannot tell every two pixels apart.
constexpr f32 kFar = 0x1p24f;
constexpr Tap kOutside{-1, -1};

template <class Run>
std::unique_ptr<Kernel> kernel_of(Run run) {
  struct Closure final : Kernel {
    explicit Closure(const Run& run) : body(run) {}
    Index run(Arrays inputs, Arrays outputs) const override { return body(inputs, outputs); }
    Run body;
  };
  return std::make_unique<Closure>(run);
}

// A box along one axis.
struct Side : BoxAxis {
  f32 a, b;
  s32 length;  // of x

  bool is_near() const { return std::abs(a * scale) < kFar && std::abs(b * scale) < kFar; }
  // The number within the whole box of an output's row or column.
  f32 cell(Index output) const { return f32(first_cell + output); }
};

struct Box {
  Index image;
  Side rows, columns;
};

class BoxReader {
 public:
  BoxReader(const Boxes& how, Arrays inputs) : how_(how), inputs_(inputs) {
    require(inputs.size() == 2 || inputs.size() == 3, "wrong operand count");
    const Array &boxes = inputs[1], &last = inputs.back();
    require(inputs[0].rank == 4 && boxes.rank == 2 && boxes.shape[1] == 4 && boxes.itemsize == 4 &&
                last.itemsize == 4 && last.rank >= 1 && last.shape[0] == count() &&
                how.callers > 0 && how.share > 0,
            "an operand has the wrong shape");
  }

  Index count() const { return inputs_[1].shape[0]; }

  // Nothing if it is out of range.
  std::optional<Box> at(Index number) const {
    const Array &x = inputs_[0], &boxes = inputs_[1], &images = inputs_.back();
    const auto end = [&](int which) {
      return value_at<f32>(boxes.data + number * boxes.strides[0] + which * boxes.strides[1]);
    };
    const Side rows{how_.rows, end(1), end(3), s32(x.shape[1])};
    const Side columns{how_.columns, end(0), end(2), s32(x.shape[2])};
    const Index image =
        inputs_.size() == 3 ? value_at<s32>(images.data + number * images.strides[0]) : 0;
    const Index own = x.shape[0] / how_.callers, caller = (how_.first + number) / how_.share;
    if (image < 0 || image >= own || !rows.is_near() || !columns.is_near()) return std::nullopt;
    return Box{caller * own + image, rows, columns};
  }

 private:
  const Boxes& how_;
  Arrays inputs_;
};

// `compute(tile, box)` reads a tile. A box that is ignored gives `zero`.
std::unique_ptr<Kernel> box_kernel(const RegionDriver& driver, Boxes how, Index reads, f32 zero,
                                   std::function<void(RegionTile&, const Box&)> compute) {
  return kernel_of([=](Arrays inputs, Arrays outputs) {
    const BoxReader boxes(how, inputs);
    require(outputs.size() == 1 && outputs[0].rank == 4 && outputs[0].shape[0] == boxes.count(),
            "the output has the wrong shape");
    for (Index number = 0; number < boxes.count() && !how.ignores_bad; ++number) {
      if (!boxes.at(number)) throw ValueFault();
    }
    return driver.run(inputs[0], outputs, reads, [&](RegionTile& tile) {
      const std::optional<Box> box = boxes.at(tile.region());
      box ? compute(tile, *box) : tile.fill(zero);
    });
  });
}

// roi_align's samples along one side.
class Samples {
 public:
  Samples(const Side& side, s32 samples, bool aligned) : side_(side) {
    const f32 shift = aligned ? 0.5f : 0;
    start_ = side.a * side.scale - shift;
    const f32 extent = (side.b * side.scale - shift) - start_;
    step_ = (aligned ? extent : std::max(extent, 1.0f)) / f32(side.cells);
    const Index most = divide_up(Index{2} * side.length, side.cells);
    count_ = samples ? samples : s32(std::min(Index(std::ceil(step_)), most));
  }

  s32 count() const { return count_; }

  // Gives the tap of one sample in each output's cell.
  auto taps(s32 sample) const {
    return [this, within = (f32(sample) + 0.5f) * step_ / f32(count_)](Index output) {
      const f32 position = start_ + side_.cell(output) * step_ + within;
      if (position < -1 || position > f32(side_.length)) return kOutside;
      const f32 clamped = std::min(std::max(0.0f, position), f32(side_.length - 1));
      const s32 first = s32(clamped);
      return Tap{first, first + 1, clamped - f32(first)};
    };
  }

 private:
  const Side& side_;
  f32 start_, step_;
  s32 count_;
};

// The pixels from `begin` to before `end` that lie in a side.
Tap span_within(Index begin, Index end, Index length) {
  begin = std::max<Index>(begin, 0), end = std::min(end, length);
  return begin < end ? Tap{s32(begin), s32(end - 1)} : kOutside;
}

auto bins(const Side& side, bool disjoint) {
  const Index start = Index(std::round(side.a * side.scale));
  const f32 cells = f32(side.cells);
  const f32 extent =
      disjoint ? std::clamp(std::round((side.b - side.a) * side.scale), 1.0f, 2 * kFar)
               : f32(std::max<Index>(Index(std::round(side.b * side.scale)) - start + 1, 1));
  return [=, step = extent / cells](Index output) {
    const f32 cell = side.cell(output);
    const f32 from = disjoint ? cell / cells * extent : cell * step;
    const f32 to = disjoint ? (cell + 1) / cells * extent : std::ceil((cell + 1) * step);
    return span_within(start + Index(from), start + Index(to), side.length);
  };
}

auto crop_taps(const Side& side) {
  const auto pixel = [&](f32 end) { return s32(std::floor(end * side.scale + 0.5f)); };
  const s32 a = pixel(side.a), b = pixel(side.b), pixels = std::abs(b - a) + 1;
  return [=, step = f32(pixels) / f32(side.cells)](Index output) {
    const auto source = [&](s32 at) { return at >= pixels ? -1 : b < a ? a - at : a + at; };
    const f32 position = side.cell(output) * step;
    const s32 first = s32(position);
    return Tap{source(first), source(first + 1), position - f32(first)};
  };
}

}  // namespace

std::unique_ptr<Kernel> grid_sample(const RegionDriver& driver, Coordinates rows,
                                    Coordinates columns, bool bilinear, bool replicate) {
  return kernel_of([=](Arrays inputs, Arrays outputs) {
    require(inputs.size() == 2 && outputs.size() == 1, "wrong operand count");
    const Array &x = inputs[0], &grid = inputs[1];
    require(x.rank == 4 && grid.rank == 4 && outputs[0].rank == 4 && grid.itemsize == 4 &&
                grid.shape[3] == 2 && std::equal(grid.shape, grid.shape + 3, outputs[0].shape),
            "the grid does not fit the output");
    const auto along = [&](Coordinates coordinates, Index length) {
      return Locating{coordinates, replicate ? 0.0f : -1.0f, f32(length - replicate), bilinear};
    };
    const Locating down = along(rows, x.shape[1]), across = along(columns, x.shape[2]);
    return driver.run(x, outputs, bilinear ? 4 : 1, [&](RegionTile& tile) {
      tile.set_image(tile.region());
      tile.set_taps(grid, down, across);
      tile.read(bilinear ? Reading::kBilinear : Reading::kFirst);
    });
  });
}

std::unique_ptr<Kernel> roi_align(const RegionDriver& driver, Boxes boxes, s32 samples,
                                  bool aligned) {
  const Index reads = samples ? Index{4} * samples * samples : 32;
  return box_kernel(driver, boxes, reads, 0, [=](RegionTile& tile, const Box& box) {
    const Samples rows(box.rows, samples, aligned), columns(box.columns, samples, aligned);
    if (rows.count() < 1 || columns.count() < 1) return tile.fill(0);
    tile.set_image(box.image);
    tile.read_mean(
        rows.count(), columns.count(), [&](s32 sample) { tile.set_row_taps(rows.taps(sample)); },
        [&](s32 sample) { tile.set_column_taps(columns.taps(sample)); });
  });
}

std::unique_ptr<Kernel> roi_pool(const RegionDriver& driver, Boxes boxes, bool disjoint, f32 zero) {
  return box_kernel(driver, boxes, 16, zero, [=](RegionTile& tile, const Box& box) {
    tile.set_image(box.image, zero);
    tile.set_row_taps(bins(box.rows, disjoint));
    tile.set_column_taps(bins(box.columns, disjoint));
    tile.read(Reading::kMax);
  });
}

std::unique_ptr<Kernel> crop_resize(const RegionDriver& driver, Boxes boxes, bool bilinear,
                                    f32 value) {
  const Index reads = bilinear ? 4 : 1;
  return box_kernel(driver, boxes, reads, 0, [=](RegionTile& tile, const Box& box) {
    tile.set_image(box.image, value);
    tile.set_row_taps(crop_taps(box.rows));
    tile.set_column_taps(crop_taps(box.columns));
    tile.read(bilinear ? Reading::kBilinear : Reading::kFirst);
  });
}

std::unique_ptr<Kernel> argmax_pool2d(const RegionDriver& driver, Sliding rows, Sliding columns,
                                      s32 first_index, s32 index_pitch) {
  return kernel_of([=](Arrays inputs, Arrays outputs) {
    require(inputs.size() == 1 && outputs.size() == 2, "wrong operand count");
    const Array& x = inputs[0];
    const auto footprints = [](const Sliding& axis, Index length) {
      return [&axis, length](Index output) {
        const Index start = output * axis.stride - axis.before;
        return span_within(start, start + axis.size, length);
      };
    };
    return driver.run(x, outputs, rows.size * columns.size, [&](RegionTile& tile) {
      tile.set_image(tile.region());
      tile.set_row_taps(footprints(rows, x.shape[1]));
      tile.set_column_taps(footprints(columns, x.shape[2]));
      tile.read_argmax(first_index, index_pitch);
    });
  });
}

}  // namespace transom
