// What the drivers of [..., H, W, C] images share.
#pragma once

#include <algorithm>
#include <functional>
#include <numeric>

#include "core/kernel.h"
#include "drivers/copy.h"

namespace transom {

class Image {
 public:
  Image(const CopyLoops& copy, const Array& array, Index itemsize)
      : copy_(copy),
        array_(array),
        shape_(array.shape + array.rank),
        strides_(array.strides + array.rank) {
    require(array.rank >= 3 && array.itemsize == itemsize, "an image has the wrong rank or type");
    has_dense_rows_ = pixels(width()).is_dense(0, itemsize);
  }

  Index batch() const {
    return std::accumulate(array_.shape, shape_ - 3, Index{1}, std::multiplies());
  }
  Index depth() const { return array_.rank > 3 ? shape_[-4] : 1; }
  Index height() const { return shape_[-3]; }
  Index width() const { return shape_[-2]; }
  Index channels() const { return shape_[-1]; }
  Index pitch() const { return strides_[-3]; }
  Index pixel_pitch() const { return strides_[-2]; }
  Index channel_pitch() const { return strides_[-1]; }
  Index itemsize() const { return array_.itemsize; }
  Index pixel_bytes() const { return channels() * itemsize(); }
  bool has_dense_rows() const { return has_dense_rows_; }

  Byte* at(Index image, Index row, Index column, Index channel = 0) const {
    Byte* place = array_.data + row * pitch() + column * strides_[-2] + channel * strides_[-1];
    for (int axis = array_.rank - 4; axis > 0; image /= array_.shape[axis--])
      place += image % array_.shape[axis] * array_.strides[axis];
    return place + image * array_.strides[0];
  }

  // Copy `count` pixels of a row to or from dense memory.
  void read(const Byte* first, Index count, Byte* dense) const {
    gather(copy_, pixels(count), 0, array_.itemsize, dense, first);
  }
  void write(Byte* first, Index count, const Byte* dense) const {
    scatter(copy_, pixels(count), 0, array_.itemsize, first, dense);
  }

 private:
  Nest pixels(Index count) const {
    Nest nest;
    nest.push({count, {strides_[-2]}});
    nest.push({channels(), {strides_[-1]}});
    return nest;
  }

  const CopyLoops& copy_;
  const Array& array_;
  // They point past the last axis.
  const Index *shape_, *strides_;
  bool has_dense_rows_;
};

// Up to `most` of the channels of an array of images, from `first` on.
inline Array some_channels(Array array, Index first, Index most) {
  Index& channels = array.shape[array.rank - 1];
  channels = std::min(most, channels - first);
  array.data += first * array.strides[array.rank - 1];
  return array;
}

// A kernel's input and output, which differ at most in height and width, and if they are
// `volumes` in depth.
struct ImagePair {
  Image x, out;

  static ImagePair of(const CopyLoops& copy, Arrays inputs, Arrays outputs, Index x_itemsize,
                      Index out_itemsize, bool volumes = false) {
    require(inputs.size() == 1 && outputs.size() == 1, "wrong operand count");
    const Image x(copy, inputs[0], x_itemsize), out(copy, outputs[0], out_itemsize);
    const auto count = [volumes](const Image& image) {
      return image.batch() / (volumes ? std::max<Index>(image.depth(), 1) : 1);
    };
    require(count(x) == count(out) && x.channels() == out.channels(),
            "an operand has the wrong shape");
    return {x, out};
  }
};

}  // namespace transom
