// Arithmetic that scalar and vector opcodes share.
#pragma once

#include "interpreter.h"

inline u32 reverse_bits(u32 a) {
  a = (a >> 1 & 0x55555555) | (a & 0x55555555) << 1;
  a = (a >> 2 & 0x33333333) | (a & 0x33333333) << 2;
  return __builtin_bswap32((a >> 4 & 0x0f0f0f0f) | (a & 0x0f0f0f0f) << 4);
}
inline u32 field(u32 a, u32 first, u32 width) {
  return width >= 32 ? a >> first : a >> first & ((1u << width) - 1);
}
inline u32 signed_field(u32 a, u32 first, u32 width) {
  if (width == 0) return 0;
  const u32 x = i32(a) >> first;
  return width >= 32 ? x : i32(x << (32 - width)) >> (32 - width);
}
inline u32 leading_sign_bits(u32 a) {
  return a == 0 || a == ~0u ? -1 : std::countl_zero(i32(a) < 0 ? ~a : a);
}

// A comparison is the outcomes that satisfy it: 1 less, 2 equal, 4 greater, 8 unordered.
inline const std::map<std::string, int> kComparisons = {
    {"lt", 1}, {"eq", 2},  {"le", 3},   {"gt", 4},   {"lg", 5},   {"ne", 5},   {"ge", 6},  {"o", 7},
    {"u", 8},  {"nge", 9}, {"nlg", 10}, {"ngt", 11}, {"nle", 12}, {"neq", 13}, {"nlt", 14}};
template <class T>
inline u32 compare(T a, T b, int outcomes) {
  return ((a < b) & outcomes) | ((a == b) & outcomes >> 1) | ((a > b) & outcomes >> 2) |
         ((a != a || b != b) & outcomes >> 3);
}
