// The v_cvt_* opcodes of 8-bit and 4-bit floats.
#include "opcodes/narrow.h"

#include "opcodes/rounding.h"
#include "opcodes/vector.h"

namespace {

// What differs between the opcodes that convert 8-bit and 4-bit floats. It is their variant.
enum Conversion { kIsBf8 = 1, kIsFp4 = 2, kWideIsHalf = 4, kWideIsBfloat = 8, kIsScaled = 16 };

const Narrow& narrow_of(const Instruction& i) {
  return i.variant & kIsFp4 ? fp4() : i.variant & kIsBf8 ? bf8() : fp8();
}

// Only the exponent of the last operand counts.
void read_scales(Wave& w, const Instruction& i, double* scales) {
  const u32* words = i.variant & kIsScaled ? source(w, i, i.operands - 1, 2) : nullptr;
  FOR_LANES scales[l] = words ? power_of_two(words[l] >> 23) : 1;
}

// SDWA or op_sel says which two.
void widen_two(Wave& w, const Instruction& i) {
  const Narrow& narrow = narrow_of(i);
  const int bits = i.variant & kIsFp4 ? 4 : 8;
  const u32* A = source(w, i, 1, 0);
  double scales[64];
  read_scales(w, i, scales);
  for (int n = 0; n < 2; ++n) {
    const int shift = (2 * i.op_sel + (n ^ (mistake == kOtherHalf))) * bits;
    if (shift >= 32) fail("unknown op_sel", i);
    FOR_LANES {
      const float x = narrow.value(A[l] >> shift) * scales[l];
      (n ? high : low)[l] = i.variant & kWideIsHalf     ? to_half(x)
                            : i.variant & kWideIsBfloat ? to_bfloat(as_bits(x))
                                                        : as_bits(x);
    }
  }
  if (!(i.variant & (kWideIsHalf | kWideIsBfloat))) return write_wide(w, i);
  FOR_LANES low[l] |= high[l] << 16;
  write(w, i);
}

// Into the half of the destination that op_sel's last bit names. The other half stays.
void narrow_two(Wave& w, const Instruction& i) {
  const bool is_packed = i.variant & (kWideIsHalf | kWideIsBfloat);
  const u32 *A = source(w, i, 1, 0), *B = is_packed ? A : source(w, i, 2, 1);
  if (i.op_sel & ~(1 << (i.operands - 1))) fail("unknown op_sel", i);
  const int shift = (i.op_sel != 0) != (mistake == kOtherHalf) ? 16 : 0;
  double scales[64];
  read_scales(w, i, scales);
  FOR_LANES {
    const auto code = [&](u32 word, int half) {
      const float x = i.variant & kWideIsHalf ? from_half(word >> 16 * half)
                      : is_packed             ? f(word >> 16 * half << 16)
                                              : f(word);
      return narrow_of(i).code(x / scales[l]);
    };
    const u32 kept = w.v[i.operand[0].index][l] & ~(0xffffu << shift);
    low[l] = kept | (code(A[l], 0) | code(B[l], 1) << 8) << shift;
  }
  write(w, i);
}

}  // namespace

void define_narrow_opcodes() {
  using Kinds = std::map<std::string, int>;
  for (const auto& [name, kind] : Kinds{{"fp8", 0}, {"bf8", kIsBf8}, {"fp4", kIsFp4}}) {
    for (const auto& [wide, width] :
         Kinds{{"f32", 0}, {"f16", kWideIsHalf}, {"bf16", kWideIsBfloat}}) {
      const std::string front = "v_cvt_scalef32_pk_";
      define(front + wide + "_" + name, kSelectModifiers, widen_two).variant =
          kind | width | kIsScaled;
      if (kind == kIsFp4) continue;
      define(front + name + "_" + wide, kSelectModifiers, narrow_two).variant =
          kind | width | kIsScaled;
    }
    if (kind == kIsFp4) continue;
    VOP("v_cvt_f32_" + name, 1, as_bits(narrow_of(i).value(a))).variant = kind;
    opcodes["v_cvt_f32_" + name].accepts = kLaneModifiers;
    define("v_cvt_pk_f32_" + name, kLaneModifiers, widen_two).variant = kind;
    define("v_cvt_pk_" + name + "_f32", kSelectModifiers | kSignModifiers, narrow_two).variant =
        kind;
  }
}
