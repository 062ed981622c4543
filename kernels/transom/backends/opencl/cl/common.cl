// What every kernel shares: the launch convention, division by a constant, and strided indexing.
//
// A kernel takes its buffers and then one struct, whose first field is `groups`. The host reads
// the structs and enums from this source, so their fields are 32-bit scalars, structs and arrays.
// No buffer reaches 2^31 bytes, and offsets wrap in 32 bits, which also serves negative strides.
// The host defines GROUP_SIZE as one of the kernel's `group_sizes`, which are powers of two.
// `min`, `max` and `clamp` never mix vectors and scalars, which Oclgrind misreads.

#pragma OPENCL FP_CONTRACT OFF

#define KERNEL kernel __attribute__((reqd_work_group_size(GROUP_SIZE, 1, 1))) void
#define INLINE static inline __attribute__((always_inline))

// A GPU keeps arrays in registers only if their loops unroll. On a CPU it just slows the build.
#ifdef CPU_DEVICE
#define UNROLL
#else
#define UNROLL _Pragma("unroll")
#endif

// Groups are laid out over two dimensions, so a few past `groups` may start. A slice of a launch
// has its first group as its offset.
INLINE uint group_index(void) {
  return (uint)get_group_id(2) * (uint)get_num_groups(1) + (uint)get_global_id(1);
}
INLINE uint lane_index(void) { return (uint)get_local_id(0); }
INLINE uint item_index(void) { return group_index() * GROUP_SIZE + lane_index(); }

// The last statement of every kernel that has barriers. If its work-items could leave by different
// ways, PoCL would send them all the way that the first one takes.
INLINE void leave_together(void) { barrier(CLK_LOCAL_MEM_FENCE); }

typedef struct {
  uint value;
  uint magic;
  uint shift;
} Divisor;

// Of a scalar or a vector below 2^31.
#define QUOTIENT(T, dividend, by) ((mul_hi(dividend, (T)((by).magic)) + (dividend)) >> (by).shift)

// Divides `*index` and returns the remainder.
INLINE uint split(uint *index, Divisor by) {
  const uint whole = *index;
  *index = QUOTIENT(uint, whole, by);
  return whole - *index * by.value;
}

typedef struct {
  Divisor length;
  uint strides[4];
} Axis;

// An index space, innermost axis first, and where it lies in up to four operands.
typedef struct {
  uint rank;
  uint offsets[4];
  Axis axes[10];
} Walk;

#define FOUR(array) ((uint4)((array)[0], (array)[1], (array)[2], (array)[3]))

// Each operand's element offset at `index`.
INLINE uint4 locate(const Walk *walk, uint index) {
  uint4 at = FOUR(walk->offsets);
  UNROLL for (uint axis = 0; axis < 10; ++axis) {
    if (axis + 1 >= walk->rank) return at + index * FOUR(walk->axes[axis].strides);
    at += split(&index, walk->axes[axis].length) * FOUR(walk->axes[axis].strides);
  }
  return at;
}

// An index space whose innermost axis is cut into runs, one for each work-item.
typedef struct {
  uint count;
  Divisor per_row;
  uint row_length;
  uint steps[4];
  Walk rows;
} Runs;

// Where run `index` starts, and in `*length` how many of its `width` elements exist.
INLINE uint4 locate_run(const Runs *runs, uint index, uint width, uint *length) {
  const uint start = split(&index, runs->per_row) * width;
  *length = min(width, runs->row_length - start);
  return locate(&runs->rows, index) + start * FOUR(runs->steps);
}
