// convert_color; see ops/vision/color_planes.py. A work-item takes four pixels of one row, or of
// the two rows that share their chroma. In registers a pixel is a word, first channel lowest.

#include "quads.cl"

typedef struct {
  uint channels;
  uint is_halved;  // two pixels share a sample
  uint pitch;      // 0 if the two rows share one
  uint pixel_step;
  uint channel_step;
} Plane;

typedef struct {
  uint groups;
  uint count;
  Divisor quads;  // in a row
  uint width;
  uint block_height;
  uint from_yuv;
  uint to_yuv;
  uint source_is_swapped;
  uint target_is_swapped;
  uint is_acl;
  Plane planes[4];  // the source's pixels and chroma, and then the target's
  Walk rows;
} Color;

// The part of a plane's row that a work-item has.
typedef struct {
  uint at;
  uint length;
  bool is_words;
} Span;

INLINE Span find_span(Plane plane, uint start, uint row, uint column, uint length) {
  Span span = {start + row * plane.pitch + (column >> plane.is_halved) * plane.pixel_step,
               length >> plane.is_halved};
  const bool is_dense =
      plane.pixel_step == plane.channels && (plane.channels == 1 || plane.channel_step == 1);
  span.is_words = is_dense && length == 4 && span.at % 4 == 0;
  return span;
}

INLINE uint4 read_samples(global const uchar *buffer, Plane plane, Span span) {
  if (!span.is_words) {
    const uint4 at = run_offsets(span.at, plane.pixel_step, span.length);
    uint4 samples = 0;
    for (uint i = 0; i < plane.channels; ++i) {
      samples |= GATHER(uchar, buffer, at + i * plane.channel_step) << 8 * i;
    }
    return samples;
  }
  global const uint *words = ELEMENTS(const uint, buffer) + span.at / 4;
  if (plane.channels == 1) return convert_uint4(as_uchar4(words[0]));
  if (plane.channels == 2) {
    return convert_uint4(as_ushort4((uint2)(words[0], words[!plane.is_halved])));
  }
  if (plane.channels == 4) return vload4(0, words);
  return as_uint4(as_uchar16((uint4)(words[0], words[1], words[2], 0)).s012C345C678C9ABC);
}

INLINE void write_samples(global uchar *buffer, Plane plane, Span span, uint4 samples) {
  if (!span.is_words) {
    const Type bytes = {1, UNSIGNED};
    for (uint i = 0; i < plane.channels; ++i) {
      write_run(buffer, bytes, span.at + i * plane.channel_step, plane.pixel_step, span.length,
                as_int4(samples >> 8 * i));
    }
    return;
  }
  global uint *words = ELEMENTS(uint, buffer) + span.at / 4;
  if (plane.channels == 1) {
    words[0] = pack_bytes(samples);
  } else if (plane.channels == 2) {
    words[0] = pack_shorts(samples).x;
    if (!plane.is_halved) words[1] = pack_shorts(samples).y;
  } else if (plane.channels == 4) {
    vstore4(samples, 0, words);
  } else {
    vstore3(as_uint4(as_uchar16(samples).s01245689ACDE0000).xyz, 0, words);
  }
}

// R, G and B, or Y, U and V.
typedef struct {
  int4 a, b, c;
} Colors;

INLINE int4 channel(uint4 samples, uint number) { return as_int4(samples >> 8 * number & 255); }
INLINE int4 saturate(int4 values) { return clamp(values, (int4)0, (int4)255); }
INLINE int4 from_fixed(int4 sums, int bits) { return saturate((sums + (1 << (bits - 1))) >> bits); }
INLINE int4 from_float(float4 values) { return saturate(convert_int4(values)); }

INLINE Colors to_rgb(Colors yuv, bool is_acl) {
  if (is_acl) {
    const float4 y = convert_float4(yuv.a);
    const float4 u = convert_float4(yuv.b - 128), v = convert_float4(yuv.c - 128);
    return (Colors){from_float(y + v * 1.5748f), from_float(y - (u * 0.1873f + v * 0.4681f)),
                    from_float(y + u * 1.8556f)};
  }
  const int4 y = 1220542 * max(yuv.a - 16, (int4)0), u = yuv.b - 128, v = yuv.c - 128;
  return (Colors){from_fixed(y + 1673527 * v, 20), from_fixed(y - 852492 * v - 409993 * u, 20),
                  from_fixed(y + 2116026 * u, 20)};
}

INLINE Colors to_yuv(Colors rgb, bool is_acl) {
  if (is_acl) {
    const float4 r = convert_float4(rgb.a), g = convert_float4(rgb.b), b = convert_float4(rgb.c);
    const float4 y = r * 0.2126f + g * 0.7152f + b * 0.0722f;
    return (Colors){from_float(y), from_float((b - y) * 0.5389f + 128.0f),
                    from_float((r - y) * 0.635f + 128.0f)};
  }
  const int4 r = rgb.a, g = rgb.b, b = rgb.c;
  return (Colors){from_fixed(269484 * r + 528482 * g + 102760 * b + (16 << 20), 20),
                  from_fixed(-155188 * r - 305135 * g + 460324 * b + (128 << 20), 20),
                  from_fixed(460324 * r - 385875 * g - 74448 * b + (128 << 20), 20)};
}

INLINE int4 to_gray(Colors rgb, bool is_acl) {
  return is_acl ? to_yuv(rgb, true).a : from_fixed(9798 * rgb.a + 19235 * rgb.b + 3735 * rgb.c, 15);
}

#define SPAN(plane, start) find_span(args.planes[plane], start, row, column, length)

KERNEL convert_color(global const uchar *from, global const uchar *from_chroma, global uchar *to,
                     global uchar *to_chroma, const Color args) {
  uint block_row = item_index();
  if (block_row >= args.count) return;
  const uint column = 4 * split(&block_row, args.quads), length = min(4u, args.width - column);
  const uint4 starts = locate(&args.rows, block_row);
  uint4 upper = 0;
  for (uint row = 0; row < args.block_height; ++row) {
    const uint4 pixels = read_samples(from, args.planes[0], SPAN(0, starts.x));
    Colors colors = {channel(pixels, 0), channel(pixels, 0), channel(pixels, 0)};
    if (args.planes[0].channels == 2) {
      const int4 chroma = channel(pixels, !args.source_is_swapped);
      colors = (Colors){channel(pixels, args.source_is_swapped), chroma.xxzz, chroma.yyww};
    } else if (args.from_yuv) {
      uint4 chroma = read_samples(from_chroma, args.planes[1], SPAN(1, starts.y));
      if (args.planes[1].is_halved) chroma = chroma.xxyy;
      colors.b = channel(chroma, args.source_is_swapped);
      colors.c = channel(chroma, !args.source_is_swapped);
    } else if (args.planes[0].channels > 1) {
      colors.a = channel(pixels, 2 * args.source_is_swapped);
      colors.b = channel(pixels, 1);
      colors.c = channel(pixels, 2 * !args.source_is_swapped);
    }
    if (args.from_yuv && !args.to_yuv) colors = to_rgb(colors, args.is_acl);
    if (!args.from_yuv && args.to_yuv) colors = to_yuv(colors, args.is_acl);

    uint4 results = as_uint4(colors.a);
    if (args.to_yuv) {
      // U and V lie a half word apart, which leaves room for their sums.
      uint4 chroma =
          as_uint4(args.target_is_swapped ? colors.c | colors.b << 16 : colors.b | colors.c << 16);
      if (args.planes[3].is_halved) {
        const bool averages = args.from_yuv || args.is_acl;
        chroma = averages ? (chroma.xzxz + chroma.ywyw + 0x10001) >> 1 & 0xFF00FF : chroma.xzxz;
        if (row == 0) upper = chroma;
        chroma = averages ? (upper + chroma) >> 1 & 0xFF00FF : upper;
      }
      if (!args.planes[3].is_halved || row == 1) {
        write_samples(to_chroma, args.planes[3], SPAN(3, starts.w),
                      (chroma | chroma >> 8) & 0xFFFF);
      }
    } else if (args.planes[2].channels == 1) {
      results = as_uint4(to_gray(colors, args.is_acl));
    } else {
      const int4 ends =
          args.target_is_swapped ? colors.c | colors.a << 16 : colors.a | colors.c << 16;
      const uint4 alpha = args.planes[0].channels == 4 ? pixels : (uint4)0xFF000000;
      results = as_uint4(ends | colors.b << 8) | (alpha & 0xFF000000);
    }
    write_samples(to, args.planes[2], SPAN(2, starts.z), results);
  }
}
