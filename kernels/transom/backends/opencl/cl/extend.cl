// Continuing a tensor past its ends with its own elements. A work-item moves one unit.

#include "units.cl"

// As in ops/indexing/extension.py.
typedef struct {
  Divisor length;
  Divisor cycle;  // the period, unless the output is shorter
  uint size;
  int start;
  uint period;
  uint mirror;
  uint strides[2];  // target, source
} ExtendedAxis;

typedef struct {
  uint groups;
  uint count;
  uint unit;
  uint offsets[2];
  uint rank;
  ExtendedAxis axes[9];  // innermost first
} Extend;

INLINE uint source_of(const ExtendedAxis *axis, uint index) {
  if (!axis->period) return clamp(axis->start + (int)index, 0, (int)axis->size - 1);
  const uint step = split(&index, axis->cycle), ahead = axis->period - axis->start;
  const uint at = step < ahead ? axis->start + step : step - ahead;
  return at < axis->size ? at : axis->mirror - at;
}

KERNEL extend(global uchar *target, global const uchar *source, const Extend args) {
  uint rest = item_index(), to = args.offsets[0], from = args.offsets[1];
  if (rest >= args.count) return;
  UNROLL for (uint axis = 0; axis < 9; ++axis) {
    if (axis >= args.rank) break;
    const uint index = split(&rest, args.axes[axis].length);
    to += index * args.axes[axis].strides[0];
    from += source_of(&args.axes[axis], index) * args.axes[axis].strides[1];
  }
  store_unit(target, args.unit, to, load_unit(source, args.unit, from));
}
