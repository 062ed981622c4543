// The kernels of the region driver. Their definitions in ops/ hold the arithmetic.
#pragma once

#include <memory>

#include "core/kernel.h"
#include "drivers/regions.h"
#include "drivers/stencil.h"

namespace transom {

// These two are as in ops/vision/boxes.py.
struct BoxAxis {
  f32 scale;
  s32 cells;
  Index first_cell;
};

struct Boxes {
  BoxAxis rows, columns;
  Index first, callers, share;
  bool ignores_bad;
};

std::unique_ptr<Kernel> grid_sample(const RegionDriver& driver, Coordinates rows,
                                    Coordinates columns, bool bilinear, bool replicate);

// These take x, boxes and perhaps images, and throw `ValueFault` for a box that is out of range.
std::unique_ptr<Kernel> roi_align(const RegionDriver& driver, Boxes boxes, s32 samples,
                                  bool aligned);
std::unique_ptr<Kernel> roi_pool(const RegionDriver& driver, Boxes boxes, bool disjoint, f32 zero);
std::unique_ptr<Kernel> crop_resize(const RegionDriver& driver, Boxes boxes, bool bilinear,
                                    f32 value);

std::unique_ptr<Kernel> argmax_pool2d(const RegionDriver& driver, Sliding rows, Sliding columns,
                                      s32 first_index, s32 index_pitch);

}  // namespace transom
