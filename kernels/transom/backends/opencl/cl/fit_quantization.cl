// The scale and zero point that hold a dense tensor's values; see ops/nn/quantize_dynamic.py.
//
// Each group writes the range of its share as two floats. A lone group has seen all, and finishes.

#include "expr.cl"
#include "quads.cl"

typedef struct {
  uint groups;
  Type type;
  uint count;
  uint offsets[3];  // of x, the floats and the zero point
} Fit;

KERNEL fit_quantization(global float *floats, global uchar *zero_point, global const uchar *x,
                        const Fit args) {
  local float2 shared[GROUP_SIZE];
  if (group_index() >= args.groups) return;
  float4 lows = 0.0f, highs = 0.0f;
#pragma unroll 4
  for (uint at = 4 * item_index(); at < args.count; at += 4 * GROUP_SIZE * args.groups) {
    const float4 values =
        as_float4(read_run(x, args.type, args.offsets[0] + at, 1, min(4u, args.count - at)));
    const float4 finite = select((float4)0.0f, values, isfinite(values));
    lows = fmin(lows, finite);
    highs = fmax(highs, finite);
  }
  const uint lane = lane_index();
  const float2 low = fmin(lows.xy, lows.zw), high = fmax(highs.xy, highs.zw);
  shared[lane] = (float2)(-fmin(low.x, low.y), fmax(high.x, high.y));
  for (uint reach = GROUP_SIZE / 2; reach > 0; reach /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (lane < reach) shared[lane] = fmax(shared[lane], shared[lane + reach]);
  }
  if (lane == 0) {
    const float below = shared[0].x, above = shared[0].y;
    if (args.groups > 1) {
      vstore2((float2)(-below, above), group_index(), floats);
    } else {
      const float step = isfinite(above + below) ? quotient(above + below, 255.0f)
                                                 : quotient(above * 0.5f + below * 0.5f, 127.5f);
      const float scale = step == 0 ? 1.0f : step;
      floats[args.offsets[1]] = scale;
      zero_point[args.offsets[2]] = convert_uchar_sat_rte(quotient(below, scale));
    }
  }
  leave_together();
}
