// Sharing out kernels whose result depends on all of an image, so that no window can cut one.
#pragma once

#include <algorithm>

#include "core/pool.h"
#include "core/target.h"

namespace transom {

// Calls `body(image, threads)` for each image, whose work is like moving `bytes`. The threads share
// each large image, and take small ones of their own. Returns how many windows that makes.
template <class Body>
Index for_each_image(const Target& target, Index images, Index bytes, const Body& body) {
  const int sharing = static_cast<int>(target.windows(bytes, target.threads));
  const Index windows = sharing > 1 ? 1 : target.windows(images * bytes, images);
  parallel_ranges(target.threads, windows, images, [&](Index begin, Index end) {
    for (Index image = begin; image < end; ++image) checkpoint(), body(image, sharing);
  });
  return std::max<Index>(sharing, windows);
}

}  // namespace transom
