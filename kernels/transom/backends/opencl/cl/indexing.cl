// gather and scatter. To keep its order, scatter finds each index's target, has those sorted
// stably, and then gives all the updates of one element to one work-item.

#include "arithmetic.cl"
#include "units.cl"

#ifdef cl_khr_fp64
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#endif

// In place of an offset, for an index out of range. It sorts last.
#define NOWHERE 0xffffffff

typedef struct {
  uint groups;
  uint count;
  Walk walk;  // selection, x, indices
  Type index_type;
  uint depth;
  uint coordinate_step;
  uint extents[8];
  uint strides[8];
  uint ignores;
  uint unit;
  uint fill[4];
} Addressing;

INLINE long read_integer(global const uchar *buffer, Type type, uint at) {
  if (type.size == 8) return ELEMENTS(const long, buffer)[at];
  const int value = read_one(buffer, type, at);
  return type.kind == UNSIGNED ? (long)as_uint(value) : (long)value;
}

// The offset in x of the element that the walk has `at`.
INLINE uint address(const Addressing *args, global const uchar *indices, uint4 at,
                    global uint *fault) {
  UNROLL for (uint axis = 0; axis < 8; ++axis) {
    if (axis >= args->depth) break;
    const long extent = args->extents[axis];
    const long index = read_integer(indices, args->index_type, at.z + axis * args->coordinate_step);
    if (index < -extent || index >= extent) {
      if (!args->ignores) *fault = 1;
      return NOWHERE;
    }
    at.y += (uint)(index < 0 ? index + extent : index) * args->strides[axis];
  }
  return at.y;
}

KERNEL gather_units(global uchar *out, global const uchar *x, global const uchar *indices,
                    global uint *fault, const Addressing args) {
  if (item_index() >= args.count) return;
  const uint4 at = locate(&args.walk, item_index());
  const uint from = address(&args, indices, at, fault);
  store_unit(out, args.unit, at.x,
             from == NOWHERE ? FOUR(args.fill) : load_unit(x, args.unit, from));
}

KERNEL find_targets(global uint *targets, global const uchar *indices, global uint *fault,
                    const Addressing args) {
  if (item_index() >= args.count) return;
  targets[item_index()] = address(&args, indices, locate(&args.walk, item_index()), fault);
}

typedef enum { REPLACE, ADD, SUBTRACT, MULTIPLY, MIN, MAX } Op;

typedef struct {
  uint groups;
  uint count;
  Op op;
  Type type;
  uint sites;
  Walk site_walk;  // updates
  Divisor columns;
  Walk column_walk;  // updates, out; from 0
} Updating;

#define ARITHMETIC(op, a, b) ((op) == ADD ? (a) + (b) : (op) == SUBTRACT ? (a) - (b) : (a) * (b))

// Narrower integers keep the low bits of this.
INLINE long combine_integers(Op op, long a, long b, bool *overflowed) {
  if (op >= MIN) return op == MIN ? min(a, b) : max(a, b);
  const long result = as_long(ARITHMETIC(op, as_ulong(a), as_ulong(b)));
  *overflowed |= op == ADD        ? result != add_sat(a, b)
                 : op == SUBTRACT ? result != sub_sat(a, b)
                                  : mul_hi(a, b) != result >> 63;
  return result;
}

// Of the floats' bits.
INLINE long combine_floats(Op op, uint size, long a, long b) {
  if (size == 4) {
    const float x = as_float((int)a), y = as_float((int)b);
    return as_int(op >= MIN ? extreme((float4)x, (float4)y, op == MAX).x : ARITHMETIC(op, x, y));
  }
#ifdef cl_khr_fp64
  if (op < MIN) return as_long(ARITHMETIC(op, as_double(a), as_double(b)));
#endif
  const long4 pair = (long4)(a, b, 0, 0), keys = ordered_longs(pair), nans = are_nans(pair);
  return nans.x || (!nans.y && (keys.x > keys.y) == (op == MAX)) ? a : b;
}

// `targets` are sorted, and `sites` says which index each came from.
KERNEL apply_updates(global uchar *out, global const uchar *updates, global const uint *targets,
                     global const uint *sites, global uint *fault, const Updating args) {
  uint slot = item_index();
  if (slot >= args.count) return;
  const uint4 column = locate(&args.column_walk, split(&slot, args.columns));
  const uint target = targets[slot], to = target + column.y, size = args.type.size;
  if (target == NOWHERE) return;
  if (args.op == REPLACE) {
    if (slot + 1 < args.sites && targets[slot + 1] == target) return;
    const uint from = locate(&args.site_walk, sites[slot]).x + column.x;
    store_unit(out, size, to, load_unit(updates, size, from));
    return;
  }
  if (slot > 0 && targets[slot - 1] == target) return;
  long total = read_integer(out, args.type, to);
  bool overflowed = false;
  for (; slot < args.sites && targets[slot] == target; ++slot) {
    const uint from = locate(&args.site_walk, sites[slot]).x + column.x;
    const long update = read_integer(updates, args.type, from);
    total = args.type.kind == FLOAT ? combine_floats(args.op, size, total, update)
                                    : combine_integers(args.op, total, update, &overflowed);
  }
  if (overflowed && size == 8) *fault = 1;
  store_unit(out, size, to, (uint4)(as_uint2(total), 0, 0));
}
