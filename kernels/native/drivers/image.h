// What the kernels of [N, H, W, C] images share.
#pragma once

#include "core/kernel.h"
#include "drivers/copy.h"

namespace transom {

class Image {
 public:
  Image(const CopyLoops& copy, const Array& array, Index itemsize) : copy_(copy), array_(array) {
    require(array.rank == 4 && array.itemsize == itemsize, "an image has the wrong rank or type");
    has_dense_rows_ = pixels(width()).is_dense(0, itemsize);
  }

  Index batch() const { return array_.shape[0]; }
  Index height() const { return array_.shape[1]; }
  Index width() const { return array_.shape[2]; }
  Index channels() const { return array_.shape[3]; }
  Index pitch() const { return array_.strides[1]; }
  Index pixel_bytes() const { return channels() * array_.itemsize; }
  bool has_dense_rows() const { return has_dense_rows_; }

  Byte* at(Index image, Index row, Index column) const {
    return array_.data + image * array_.strides[0] + row * pitch() + column * array_.strides[2];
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
    nest.push({count, {array_.strides[2]}});
    nest.push({channels(), {array_.strides[3]}});
    return nest;
  }

  const CopyLoops& copy_;
  const Array& array_;
  bool has_dense_rows_;
};

// A kernel's input and output, which differ at most in height and width.
struct ImagePair {
  Image x, out;

  static ImagePair of(const CopyLoops& copy, Arrays inputs, Arrays outputs, Index itemsize) {
    require(inputs.size() == 1 && outputs.size() == 1, "wrong operand count");
    const Image x(copy, inputs[0], itemsize), out(copy, outputs[0], itemsize);
    require(x.batch() == out.batch() && x.channels() == out.channels(),
            "an operand has the wrong shape");
    return {x, out};
  }
};

}  // namespace transom
