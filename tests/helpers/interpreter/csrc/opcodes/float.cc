// The v_* opcodes on fp32, fp16 and bf16.
#include "opcodes/rounding.h"
#include "opcodes/vector.h"

namespace {

u32 flush(u32 x) { return x & 0x7f800000 ? x : x & 0x80000000; }

// A NaN result is the first NaN source, made quiet.
u32 result(float r, u32 a, u32 b = 0, u32 c = 0) {
  const u32 nan = is_nan(a) ? a : is_nan(b) ? b : is_nan(c) ? c : 0xffc00000;
  return r == r ? as_bits(r) : nan | kQuiet;
}
u32 fused(u32 a, u32 b, u32 c) { return result(fmaf(f(a), f(b), f(c)), a, b, c); }

// The hardware promises 1 ULP, so a random schedule rounds either way, by a hash of the source.
u32 approximate(double exact, u32 a) {
  float r = exact;
  if (!launch->is_timed && std::isnormal(r) && r != exact && a * 0x9e3779b1u >> 31) {
    r = std::nextafterf(r, exact > r ? INFINITY : -INFINITY);
  }
  return flush(result(r, a));
}

// IEEE mode: a quiet NaN loses, a signalling one wins, and -0 is less than +0.
u32 extreme(u32 a, u32 b, bool larger) {
  if (is_nan(a)) return is_nan(b) || !(a & kQuiet) ? a | kQuiet : b;
  if (is_nan(b)) return b & kQuiet ? a : b | kQuiet;
  if (f(a) == f(b)) return larger ? a & b : a | b;
  return (f(a) > f(b)) == larger ? a : b;
}
u32 max_float(u32 a, u32 b) { return extreme(a, b, true); }
u32 min_float(u32 a, u32 b) { return extreme(a, b, false); }
bool any_nan(u32 a, u32 b, u32 c) { return is_nan(a) || is_nan(b) || is_nan(c); }
// Keeps a signalling NaN signalling.
u32 widen(u32 h) {
  return (h & 0x7fff) > 0x7c00 ? h >> 15 << 31 | 0x7f800000 | (h & 0x3ff) << 13
                               : as_bits(from_half(h));
}
u32 extreme_half(u32 a, u32 b, bool larger) {
  return to_half(f(extreme(widen(u16(a)), widen(u16(b)), larger)));
}

void define_arithmetic() {
  VOP("v_add_f32", 2, result(f(a) + f(b), a, b));
  VOP("v_sub_f32", 2, result(f(a) - f(b), a, b));
  VOP("v_subrev_f32", 2, result(f(b) - f(a), b, a));
  VOP("v_mul_f32", 2, result(f(a) * f(b), a, b));
  VOP("v_fma_f32", 3, fused(a, b, c));
  opcodes["v_fmaak_f32"] = opcodes["v_fmamk_f32"] = opcodes["v_fma_f32"];
  VOP("v_fmac_f32", 2, fused(a, b, w.v[i.operand[0].index][l]));
  PACKED("v_pk_add_f32", 32, 2, result(f(a) + f(b), a, b));
  PACKED("v_pk_mul_f32", 32, 2, result(f(a) * f(b), a, b));
  PACKED("v_pk_fma_f32", 32, 3, fused(a, b, c));
  VOP("v_max_f32", 2, max_float(a, b));
  VOP("v_min_f32", 2, min_float(a, b));
  VOP("v_max3_f32", 3, max_float(max_float(a, b), c));
  VOP("v_min3_f32", 3, min_float(min_float(a, b), c));
  VOP("v_med3_f32", 3,
      any_nan(a, b, c) ? min_float(min_float(a, b), c)
                       : max_float(min_float(a, b), min_float(max_float(a, b), c)));
  VOP("v_maximum3_f32", 3, any_nan(a, b, c) ? result(NAN, a, b, c) : max_float(max_float(a, b), c));
  VOP("v_minimum3_f32", 3, any_nan(a, b, c) ? result(NAN, a, b, c) : min_float(min_float(a, b), c));
  VOP("v_trunc_f32", 1, result(truncf(f(a)), a));
  VOP("v_floor_f32", 1, result(floorf(f(a)), a));
  VOP("v_ceil_f32", 1, result(ceilf(f(a)), a));
  VOP("v_rndne_f32", 1, result(nearbyintf(f(a)), a));
  VOP("v_ldexp_f32", 2, result(ldexpf(f(a), i32(b)), a));
  VOP("v_rcp_f32", 1, approximate(1.0 / f(flush(a)), a)).cycles = 16;
  opcodes["v_rcp_iflag_f32"] = opcodes["v_rcp_f32"];
  VOP("v_sqrt_f32", 1, approximate(sqrt(double(f(flush(a)))), a)).cycles = 16;
  VOP("v_rsq_f32", 1, approximate(1 / sqrt(double(f(flush(a)))), a)).cycles = 16;
  VOP("v_log_f32", 1, approximate(log2(double(f(flush(a)))), a)).cycles = 16;
  VOP("v_exp_f32", 1, approximate(exp2(double(f(flush(a)))), a)).cycles = 16;

  for (const std::string name : {"add", "sub", "subrev", "mul", "fma", "fmac", "max", "min"}) {
    opcodes["v_" + name + "_f32"].accepts |= kFloatClamp;
  }

  // The compiler uses these three only to divide exactly, so the last one does all the work.
  define("v_div_scale_f32", kSignModifiers, [](Wave& w, const Instruction& i) {
    memcpy(low, source(w, i, 2, 0), sizeof low);
    write(w, i);
    write64(w, i.operand[1], 0);
  });
  opcodes["v_div_fmas_f32"] = opcodes["v_fma_f32"];
  VOP("v_div_fixup_f32", 3, result(f(c) / f(b), c, b));
}

void define_conversions() {
  VOP("v_cvt_f32_i32", 1, as_bits(i32(a)));
  VOP("v_cvt_f32_u32", 1, as_bits(a));
  VOP("v_cvt_f32_ubyte0", 1, as_bits(a & 255));
  VOP("v_cvt_f32_ubyte1", 1, as_bits(a >> 8 & 255));
  VOP("v_cvt_f32_ubyte2", 1, as_bits(a >> 16 & 255));
  VOP("v_cvt_f32_ubyte3", 1, as_bits(a >> 24));
  VOP("v_cvt_i32_f32", 1, is_nan(a) ? 0 : i32(std::clamp<double>(f(a), INT32_MIN, INT32_MAX)));
  VOP("v_cvt_u32_f32", 1, is_nan(a) ? 0 : u32(std::clamp<double>(f(a), 0, UINT32_MAX)));
  VOP("v_cvt_f16_f32", 1, to_half(f(a)));
  VOP("v_cvt_f32_f16", 1, as_bits(from_half(a))).bytes = 2;
  VOP("v_cvt_f32_bf16", 1, a << 16).accepts = kLaneModifiers;
  VOP("v_cvt_pk_f16_f32", 2, to_half(f(a)) | to_half(f(b)) << 16);
  VOP("v_cvt_pkrtz_f16_f32", 2,
      _cvtss_sh(f(a), _MM_FROUND_TO_ZERO) | u32(_cvtss_sh(f(b), _MM_FROUND_TO_ZERO)) << 16);
  VOP("v_cvt_pk_bf16_f32", 2, to_bfloat(a) | to_bfloat(b) << 16);
}

void define_half_arithmetic() {
  VOP("v_add_f16", 2, to_half(from_half(a) + from_half(b))).bytes = 2;
  VOP("v_sub_f16", 2, to_half(from_half(a) - from_half(b))).bytes = 2;
  VOP("v_mul_f16", 2, to_half(from_half(a) * from_half(b))).bytes = 2;
  VOP("v_max_f16", 2, extreme_half(a, b, true)).bytes = 2;
  VOP("v_min_f16", 2, extreme_half(a, b, false)).bytes = 2;
  PACKED("v_pk_add_f16", 16, 2, to_half(from_half(a) + from_half(b))).bytes = 2;
  PACKED("v_pk_mul_f16", 16, 2, to_half(from_half(a) * from_half(b))).bytes = 2;
  PACKED("v_pk_max_f16", 16, 2, extreme_half(a, b, true)).bytes = 2;
  PACKED("v_pk_min_f16", 16, 2, extreme_half(a, b, false)).bytes = 2;
  PACKED("v_pk_fma_f16", 16, 3, to_half(double(from_half(a)) * from_half(b) + from_half(c))).bytes =
      2;
  VOP("v_pack_b32_f16", 2, u16(a) | b << 16).bytes = 2;
  // op_sel_hi marks the sources that are fp16, and op_sel says in which half.
  define("v_fma_mix_f32", kPackedModifiers | kSignModifiers | kFloatClamp,
         [](Wave& w, const Instruction& i) {
           for (int n = 0; n < 3; ++n) {
             const Operand& o = i.operand[1 + n];
             FOR_LANES {
               u32 x = o.kind == Operand::kVector ? w.v[o.index][l] : read32(w, o);
               if (max(i.op_sel_hi, 0) >> n & 1)
                 x = as_bits(from_half(x >> 16 * (i.op_sel >> n & 1)));
               sources[n][l] = (o.absolute ? x & 0x7fffffff : x) ^ u32(o.negated) << 31;
             }
           }
           FOR_LANES low[l] = fused(sources[0][l], sources[1][l], sources[2][l]);
           write(w, i);
         });
}

// Sums in fp64, as matrix.cc does.
template <class Widen>
u32 dot_two(u32 a, u32 b, u32 c, Widen widen) {
  return as_bits(double(widen(a)) * widen(b) + double(widen(a >> 16)) * widen(b >> 16) + f(c));
}
float from_bfloat(u32 x) { return f(x << 16); }

void define_dot_opcodes() {
  VOP("v_dot2_f32_f16", 3, dot_two(a, b, c, from_half));
  VOP("v_dot2_f32_bf16", 3, dot_two(a, b, c, from_bfloat));
  VOP("v_dot2c_f32_f16", 2, dot_two(a, b, w.v[i.operand[0].index][l], from_half));
  VOP("v_dot2c_f32_bf16", 2, dot_two(a, b, w.v[i.operand[0].index][l], from_bfloat));
  for (auto& [name, opcode] : opcodes) {
    if (name.starts_with("v_dot2")) opcode.accepts = 0;
  }
}

}  // namespace

void define_float_opcodes() {
  define_arithmetic();
  define_conversions();
  define_half_arithmetic();
  define_dot_opcodes();
}
