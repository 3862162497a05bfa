// Conversions between floats. Rounding is to nearest even, and denormals stay: machine.py refuses
// other modes.
#pragma once

#include "interpreter.h"

inline constexpr u32 kQuiet = 0x400000;
inline float f(u32 x) { return as_float(x); }
inline float from_half(u32 x) { return _cvtsh_ss(x & 0xffff); }
inline u32 to_half(float x) {
  return _cvtss_sh(overflow_saturates && std::isfinite(x) ? std::clamp(x, -65504.f, 65504.f) : x,
                   0);
}
// Rounds to odd on the way, so that it is as if rounded once.
inline u32 to_half(double x) {
  const float near = x;
  if (near == x || !std::isfinite(near)) return to_half(near);
  return to_half(f((as_bits(near) - (fabs(near) > fabs(x))) | 1));
}
inline bool is_nan(u32 x) { return (x & 0x7fffffff) > 0x7f800000; }
inline u32 to_bfloat(u32 a) {
  return is_nan(a) ? a >> 16 | 0x40 : (a + 0x7fff + (a >> 16 & 1)) >> 16;
}
