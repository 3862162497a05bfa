// The v_* opcodes whose results cross lanes: comparisons, which give a mask, and moves.
#include "opcodes/rounding.h"
#include "opcodes/vector.h"

namespace {

// The bit of v_cmp_class's mask that stands for `a`.
int float_class(u32 a) {
  const u32 size = a & 0x7fffffff;
  const int rank = size == 0 ? 0 : size < 0x800000 ? 1 : size < 0x7f800000 ? 2 : 3;
  return is_nan(a) ? a >> 22 & 1 : a >> 31 ? 5 - rank : 6 + rank;
}

// v_cmp_*_type and v_cmpx_*_type.
#define COMPARE(type, float_bytes, read, convert)                           \
  define_comparisons(type, float_bytes, [](Wave& w, const Instruction& i) { \
    const auto *A = read(w, i, 1, 0), *B = read(w, i, 2, 1);                \
    const int outcomes = i.variant;                                         \
    FOR_LANES low[l] = compare(convert(A[l]), convert(B[l]), outcomes);     \
    write_votes(w, i);                                                      \
  })

void define_comparisons(const std::string& type, int bytes, Handler run) {
  const int accepts = bytes == 8 ? 0 : kLaneModifiers | kSignModifiers;
  for (const auto& [name, outcomes] : kComparisons) {
    opcodes["v_cmp_" + name + "_" + type] = {run, Unit::kVector, accepts, bytes, 4, outcomes};
    opcodes["v_cmpx_" + name + "_" + type] = {run, Unit::kVector, accepts, bytes, 4, outcomes | 16};
  }
}

// Exchanges the upper lanes of each group of 2 * variant in operand 0 with the lower ones in 1.
void swap_lanes(Wave& w, const Instruction& i) {
  if (~w.exec()) fail("unknown meaning with inactive lanes", i);
  u32 *a = w.v[i.operand[0].index], *b = w.v[i.operand[1].index];
  if (mistake == kOtherLanesSwap) std::swap(a, b);
  FOR_LANES
  if (l & i.variant) std::swap(a[l], b[l - i.variant]);
}

}  // namespace

void define_lane_opcodes() {
  COMPARE("u32", 4, source, u32);
  COMPARE("i32", 4, source, i32);
  COMPARE("f32", 4, source, f);
  COMPARE("u16", 4, source, u16);
  COMPARE("i16", 4, source, i16);
  COMPARE("f16", 2, source, from_half);
  COMPARE("u64", 8, wide_source, u64);
  COMPARE("i64", 8, wide_source, i64);
  define("v_cmp_class_f32", kLaneModifiers | kSignModifiers, [](Wave& w, const Instruction& i) {
    const u32 *A = source(w, i, 1, 0), *B = source(w, i, 2, 1);
    FOR_LANES low[l] = B[l] >> float_class(A[l]);
    write_votes(w, i);
  });

  // The first two ignore EXEC.
  define("v_readlane_b32", 0, [](Wave& w, const Instruction& i) {
    w.s[i.operand[0].index] = w.v[i.operand[1].index][read32(w, i.operand[2]) & 63];
  });
  define("v_writelane_b32", 0, [](Wave& w, const Instruction& i) {
    w.v[i.operand[0].index][read32(w, i.operand[2]) & 63] = read32(w, i.operand[1]);
  });
  define("v_readfirstlane_b32", 0, [](Wave& w, const Instruction& i) {
    w.s[i.operand[0].index] = w.v[i.operand[1].index][std::countr_zero(w.exec()) & 63];
  });
  define("v_swap_b32", 0, [](Wave& w, const Instruction& i) {
    FOR_ACTIVE_LANES std::swap(w.v[i.operand[0].index][l], w.v[i.operand[1].index][l]);
  });
  for (const int lanes : {16, 32}) {
    Opcode& swap = define("v_permlane" + std::to_string(lanes) + "_swap_b32", 0, swap_lanes);
    swap.variant = lanes, swap.swaps_lanes = true;
  }
  define("v_nop", 0, [](Wave&, const Instruction&) {});
}
