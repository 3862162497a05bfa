// The v_* opcodes on bits and integers.
#include "opcodes/vector.h"

namespace {

u32 permute_bytes(u32 a, u32 b, u32 selectors) {
  const u64 x = u64(a) << 32 | b;
  u32 r = 0;
  for (int k = 0; k < 32; k += 8) {
    const u32 s = selectors >> k & 255;
    const u32 byte = s > 12 ? 255 : s == 12 ? 0 : s >= 8 ? -(x >> (16 * s - 113) & 1) : x >> 8 * s;
    r |= (byte & 255) << k;
  }
  return r;
}

u32 look_up_bits(u32 a, u32 b, u32 c, int table) {
  u32 r = 0;
  for (int k = 0; k < 8; ++k) {
    r |= -u32(table >> k & 1) & (k & 4 ? a : ~a) & (k & 2 ? b : ~b) & (k & 1 ? c : ~c);
  }
  return r;
}

u32 sum_over_bytes(u32 a, u32 b, int (*term)(int, int)) {
  u32 sum = 0;
  for (int k = 0; k < 32; k += 8) sum += term(a >> k & 255, b >> k & 255);
  return sum;
}
int distance(int a, int b) { return abs(a - b); }
int product(int a, int b) { return a * b; }

template <class T>
T median(T a, T b, T c) {
  return max(min(a, b), min(max(a, b), c));
}
i64 signed24(u32 a) { return i32(a << 8) >> 8; }
u64 unsigned24(u32 a) { return a & 0xffffff; }
u32 saturate(i64 x) { return std::clamp<i64>(x, INT32_MIN, INT32_MAX); }

// As VOP, with a carry: `c` comes in, and bit 32 goes out to operand 1.
#define CARRY(name, expression)                                                              \
  define(name, kLaneModifiers, [](Wave& w, const Instruction& i) {                           \
    const u32 *A = source(w, i, 2, 0), *B = source(w, i, 3, 1);                              \
    const u64 carries = read64(w, i.operand[4]);                                             \
    FOR_LANES {                                                                              \
      [[maybe_unused]] const u64 a = A[l], b = B[l], c = carries >> l & 1, r = (expression); \
      low[l] = r, high[l] = r >> 32;                                                         \
    }                                                                                        \
    write(w, i);                                                                             \
    write64(w, i.operand[1], ballot(high) & w.exec());                                       \
  })

#define WIDE_SHIFT(name, expression)                  \
  define(name, 0, [](Wave& w, const Instruction& i) { \
    const u32* A = source(w, i, 1, 0);                \
    const u64* B = wide_source(w, i, 2, 1);           \
    WRITE_WIDE(expression);                           \
  })

void define_bit_opcodes() {
  VOP("v_mov_b32", 1, a);
  for (const char* name : {"v_accvgpr_read_b32", "v_accvgpr_write_b32", "v_accvgpr_mov_b32"}) {
    opcodes[name] = opcodes["v_mov_b32"];
  }
  VOP("v_not_b32", 1, ~a);
  VOP("v_bfrev_b32", 1, reverse_bits(a));
  VOP("v_ffbh_u32", 1, a ? std::countl_zero(a) : -1);
  VOP("v_ffbh_i32", 1, leading_sign_bits(a));
  VOP("v_ffbl_b32", 1, a ? std::countr_zero(a) : -1);
  VOP("v_and_b32", 2, a & b);
  VOP("v_or_b32", 2, a | b);
  VOP("v_xor_b32", 2, a ^ b);
  VOP("v_xnor_b32", 2, ~(a ^ b));
  VOP("v_lshlrev_b32", 2, b << (a & 31));
  VOP("v_lshrrev_b32", 2, b >> (a & 31));
  VOP("v_ashrrev_i32", 2, i32(b) >> (a & 31));
  VOP("v_bfm_b32", 2, ((1u << (a & 31)) - 1) << (b & 31));
  VOP("v_bcnt_u32_b32", 2, std::popcount(a) + b);
  VOP("v_mbcnt_lo_u32_b32", 2, std::popcount(a & u32((1ull << l) - 1)) + b);
  VOP("v_mbcnt_hi_u32_b32", 2, std::popcount(a & u32(((1ull << l) - 1) >> 32)) + b);
  VOP("v_lshl_or_b32", 3, a << (b & 31) | c);
  VOP("v_and_or_b32", 3, (a & b) | c);
  VOP("v_or3_b32", 3, a | b | c);
  VOP("v_alignbit_b32", 3, (u64(a) << 32 | b) >> (c & 31));
  VOP("v_alignbyte_b32", 3, (u64(a) << 32 | b) >> 8 * (c & 3));
  VOP("v_bfe_u32", 3, field(a, b & 31, c & 31));
  VOP("v_bfe_i32", 3, signed_field(a, b & 31, c & 31));
  VOP("v_bfi_b32", 3, (a & b) | (~a & c));
  VOP("v_perm_b32", 3, permute_bytes(a, b, c));
  VOP("v_bitop3_b32", 3, look_up_bits(a, b, c, i.truth_table));
  VOP("v_bitop3_b16", 3, u16(look_up_bits(a, b, c, i.truth_table)));
  define("v_cndmask_b32", kLaneModifiers | kSignModifiers, [](Wave& w, const Instruction& i) {
    memcpy(low, source(w, i, 1, 0), sizeof low);
    blend(low, source(w, i, 2, 1), read64(w, i.operand[3]));
    write(w, i);
  });
}

void define_arithmetic() {
  VOP("v_add_u32", 2, i.clamp && a + b < a ? ~0u : a + b).accepts |= kClamp;
  VOP("v_sub_u32", 2, i.clamp && a < b ? 0 : a - b).accepts |= kClamp;
  VOP("v_subrev_u32", 2, i.clamp && b < a ? 0 : b - a).accepts |= kClamp;
  VOP("v_add_i32", 2, i.clamp ? saturate(i64(i32(a)) + i32(b)) : a + b).accepts |= kClamp;
  VOP("v_sub_i32", 2, i.clamp ? saturate(i64(i32(a)) - i32(b)) : a - b).accepts |= kClamp;
  CARRY("v_add_co_u32", a + b);
  CARRY("v_addc_co_u32", a + b + c);
  CARRY("v_sub_co_u32", a - b);
  CARRY("v_subb_co_u32", a - b - c);
  CARRY("v_subrev_co_u32", b - a);
  CARRY("v_subbrev_co_u32", b - a - c);
  VOP("v_add3_u32", 3, a + b + c);
  VOP("v_add_lshl_u32", 3, (a + b) << (c & 31));
  VOP("v_lshl_add_u32", 3, (a << (b & 31)) + c);
  VOP("v_xad_u32", 3, (a ^ b) + c);
  VOP("v_sad_u32", 3, max(a, b) - min(a, b) + c);
  VOP("v_sad_u8", 3, sum_over_bytes(a, b, distance) + c);
  VOP("v_dot4_u32_u8", 3, sum_over_bytes(a, b, product) + c);
  VOP("v_max_u32", 2, max(a, b));
  VOP("v_min_u32", 2, min(a, b));
  VOP("v_max_i32", 2, max<i32>(a, b));
  VOP("v_min_i32", 2, min<i32>(a, b));
  VOP("v_max3_u32", 3, max(max(a, b), c));
  VOP("v_min3_u32", 3, min(min(a, b), c));
  VOP("v_med3_u32", 3, median(a, b, c));
  VOP("v_max3_i32", 3, max<i32>(max<i32>(a, b), c));
  VOP("v_min3_i32", 3, min<i32>(min<i32>(a, b), c));
  VOP("v_med3_i32", 3, median<i32>(a, b, c));
  VOP("v_mul_lo_u32", 2, a * b);
  VOP("v_mul_hi_u32", 2, u64(a) * b >> 32);
  VOP("v_mul_hi_i32", 2, i64(i32(a)) * i32(b) >> 32);
  VOP("v_mul_u32_u24", 2, unsigned24(a) * unsigned24(b));
  VOP("v_mul_i32_i24", 2, signed24(a) * signed24(b));
  VOP("v_mul_hi_u32_u24", 2, unsigned24(a) * unsigned24(b) >> 32);
  VOP("v_mul_hi_i32_i24", 2, signed24(a) * signed24(b) >> 32);
  VOP("v_mad_u32_u24", 3, unsigned24(a) * unsigned24(b) + c);
  VOP("v_mad_i32_i24", 3, signed24(a) * signed24(b) + c);
  VOP("v_mad_u32_u16", 3, u32(u16(a)) * u16(b) + c);

  // These clear the upper half. Most three-source 16-bit opcodes keep it, and are not here.
  VOP("v_add_u16", 2, u16(a + b));
  VOP("v_sub_u16", 2, i.clamp && u16(a) < u16(b) ? 0 : u16(a - b)).accepts |= kClamp;
  VOP("v_subrev_u16", 2, u16(b - a));
  VOP("v_mul_lo_u16", 2, u16(a * b));
  VOP("v_mad_legacy_u16", 3, u16(a * b + c));
  VOP("v_lshlrev_b16", 2, u16(b << (a & 15)));
  VOP("v_lshrrev_b16", 2, u16(b) >> (a & 15));
  VOP("v_ashrrev_i16", 2, u16(i16(b) >> (a & 15)));
  VOP("v_max_u16", 2, max<u16>(a, b));
  VOP("v_min_u16", 2, min<u16>(a, b));
  VOP("v_max_i16", 2, u16(max<i16>(a, b)));
  VOP("v_min_i16", 2, u16(min<i16>(a, b)));
  PACKED("v_pk_add_u16", 16, 2, a + b);
  PACKED("v_pk_add_i16", 16, 2, a + b);
  PACKED("v_pk_sub_u16", 16, 2, a - b);
  PACKED("v_pk_sub_i16", 16, 2, a - b);
  PACKED("v_pk_mul_lo_u16", 16, 2, a * b);
  PACKED("v_pk_lshlrev_b16", 16, 2, b << (a & 15));
  PACKED("v_pk_lshrrev_b16", 16, 2, b >> (a & 15));
  PACKED("v_pk_ashrrev_i16", 16, 2, i16(b) >> (a & 15));
  PACKED("v_pk_max_u16", 16, 2, max(a, b));
  PACKED("v_pk_min_u16", 16, 2, min(a, b));
  PACKED("v_pk_max_i16", 16, 2, max<i16>(a, b));
  PACKED("v_pk_min_i16", 16, 2, min<i16>(a, b));
}

void define_wide_opcodes() {
  define("v_mov_b64", 0, [](Wave& w, const Instruction& i) {
    const u64* A = wide_source(w, i, 1, 0);
    WRITE_WIDE(A[l]);
  }).bytes = 8;
  define("v_pk_mov_b32", kPackedModifiers, [](Wave& w, const Instruction& i) {
    read_half(w, i, 0, 0, 32), read_half(w, i, 1, 0, 32);
    WRITE_WIDE(sources[0][l] | u64(sources[1][l]) << 32);
  });
  WIDE_SHIFT("v_lshlrev_b64", B[l] << (A[l] & 63));
  WIDE_SHIFT("v_lshrrev_b64", B[l] >> (A[l] & 63));
  WIDE_SHIFT("v_ashrrev_i64", i64(B[l]) >> (A[l] & 63));
  define("v_lshl_add_u64", 0, [](Wave& w, const Instruction& i) {
    const u64 *A = wide_source(w, i, 1, 0), *C = wide_source(w, i, 3, 2);
    const u32* B = source(w, i, 2, 1);
    FOR_ACTIVE_LANES
    if (B[l] > 4) fail("a shift of more than 4", i);
    WRITE_WIDE((A[l] << (B[l] & 7)) + C[l]);
  }).bytes = 8;
  define("v_mad_u64_u32", 0, [](Wave& w, const Instruction& i) {
    const u32 *A = source(w, i, 2, 0), *B = source(w, i, 3, 1);
    const u64* C = wide_source(w, i, 4, 2);
    u64 carries = 0;
    FOR_LANES carries |= u64(u64(A[l]) * B[l] + C[l] < C[l]) << l;
    WRITE_WIDE(u64(A[l]) * B[l] + C[l]);
    write64(w, i.operand[1], carries & w.exec());
  });
  define("v_mad_i64_i32", 0, [](Wave& w, const Instruction& i) {
    const u32 *A = source(w, i, 2, 0), *B = source(w, i, 3, 1);
    const u64* C = wide_source(w, i, 4, 2);
    WRITE_WIDE(i64(i32(A[l])) * i32(B[l]) + C[l]);
    write64(w, i.operand[1], rng());  // The compiler never reads this carry.
  });
}

}  // namespace

void define_integer_opcodes() {
  define_bit_opcodes();
  define_arithmetic();
  define_wide_opcodes();
}
