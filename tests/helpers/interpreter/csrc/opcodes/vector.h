// What the v_* opcodes share. A handler computes all 64 lanes, and the write keeps the active ones.
#pragma once

#include "opcodes/bits.h"

using std::max;
using std::min;

alignas(32) inline u32 sources[3][64], low[64], high[64];  // The last two hold a result.
inline u64 wide_sources[3][64];
inline u64 dpp_writes;  // The lanes that the current DPP instruction may write.

// Operand `position` as source number `n`, after DPP, SDWA and sign modifiers.
inline const u32* source(Wave& w, const Instruction& i, int position, int n) {
  const Operand& o = i.operand[position];
  u32* changed = sources[n];
  const u32* x = changed;
  if (o.kind == Operand::kVector) {
    x = w.v[o.index];
  } else {
    std::fill_n(changed, 64, read32(w, o));
  }
  if (i.dpp && n == 0) {
    dpp_writes = 0;
    FOR_LANES {
      const int from = i.dpp_lane[l];
      const bool exists = from >= 0 && (w.exec() >> from & 1);
      const bool is_enabled = i.row_mask >> l / 16 & i.bank_mask >> l / 4 % 4 & 1;
      changed[l] = exists ? x[from] : 0;
      dpp_writes |= u64(is_enabled && (exists || i.bound_ctrl)) << l;
    }
    x = changed;
  }
  if (const int select = i.source_select[n]; select != kWholeWord) {
    const int width = select < 4 ? 8 : 16, first = select % 4 * width;
    FOR_LANES changed[l] = (o.sign_extended ? signed_field : field)(x[l], first, width);
    x = changed;
  }
  if (o.absolute || o.negated) {
    const u32 sign = i.bytes == 2 ? 0x8000 : 0x80000000;
    const u32 keep = o.absolute ? ~sign : ~0u, flip = o.negated ? sign : 0;
    FOR_LANES changed[l] = (x[l] & keep) ^ flip;
    x = changed;
  }
  return x;
}

inline const u64* wide_source(Wave& w, const Instruction& i, int position, int n) {
  const Operand& o = i.operand[position];
  if (o.kind == Operand::kVector) {
    FOR_LANES wide_sources[n][l] = w.v[o.index][l] | u64(w.v[o.index + 1][l]) << 32;
  } else {
    std::fill_n(wide_sources[n], 64, read64(w, o));
  }
  return wide_sources[n];
}

// One half of packed source `n`, whose halves have `bits` bits, into sources[n].
inline void read_half(Wave& w, const Instruction& i, int n, int half, int bits) {
  const Operand& o = i.operand[1 + n];
  const int part = (half ? i.op_sel_hi : i.op_sel) >> n & 1;
  const u32 flip = u32((half ? i.neg_hi : i.neg_lo) >> n & 1) << (bits - 1);
  const u32 mask = ~0u >> (32 - bits), next = bits == 32 ? part : 0, shift = part * bits % 32;
  if (o.kind == Operand::kVector) {
    FOR_LANES sources[n][l] = (w.v[o.index + next][l] >> shift & mask) ^ flip;
  } else {
    std::fill_n(sources[n], 64, (read64(w, o) >> part * bits & mask) ^ flip);
  }
}

inline void blend(u32* to, const u32* from, u64 lanes) {
  const __m256i bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
  for (int l = 0; l < 64; l += 8) {
    const __m256i chosen = _mm256_and_si256(_mm256_set1_epi32(lanes >> l), bits);
    auto* place = reinterpret_cast<__m256i*>(to + l);
    *place = _mm256_blendv_epi8(*place, *reinterpret_cast<const __m256i*>(from + l),
                                _mm256_cmpeq_epi32(chosen, bits));
  }
}

inline u64 ballot(const u32* votes) {
  u64 lanes = 0;
  for (int l = 0; l < 64; l += 8) {
    const __m256i signs = _mm256_slli_epi32(*reinterpret_cast<const __m256i*>(votes + l), 31);
    lanes |= u64(_mm256_movemask_ps(_mm256_castsi256_ps(signs))) << l;
  }
  return lanes;
}

// Writes `low` to operand 0.
inline void write(Wave& w, const Instruction& i) {
  u32* to = w.v[i.operand[0].index];
  if (i.clamp && i.accepts & kFloatClamp) {
    FOR_LANES {
      const float x = as_float(low[l]);
      low[l] = x > 0 ? as_bits(min(x, 1.0f)) : x == 0 && clamp_keeps_sign ? low[l] : 0;
    }
  }
  if (const int select = i.result_select; select != kWholeWord) {
    const int width = select < 4 ? 8 : 16, first = select % 4 * width;
    const u32 mask = ((1u << width) - 1) << first;
    FOR_LANES low[l] = (low[l] << first & mask) | (i.preserves_rest ? to[l] & ~mask : 0);
  }
  blend(to, low, i.dpp ? w.exec() & dpp_writes : w.exec());
}

inline void write_wide(Wave& w, const Instruction& i) {
  blend(w.v[i.operand[0].index], low, w.exec());
  blend(w.v[i.operand[0].index + 1], high, w.exec());
}

// Writes the votes in `low` as a mask, in which inactive lanes are 0. v_cmpx sets EXEC too.
inline void write_votes(Wave& w, const Instruction& i) {
  const u64 lanes = ballot(low) & w.exec();
  write64(w, i.operand[0], lanes);
  if (i.variant & 16) w.exec() = lanes;
}

inline Opcode& define(const std::string& name, int accepts, Handler run) {
  return opcodes[name] = {run, Unit::kVector, accepts};
}

// A 32-bit result of up to three sources `a`, `b` and `c`, in lane `l`.
#define VOP(name, count, expression)                                                \
  define(name, kLaneModifiers | kSignModifiers, [](Wave& w, const Instruction& i) { \
    const u32* A = source(w, i, 1, 0);                                              \
    const u32* B = count > 1 ? source(w, i, 2, 1) : A;                              \
    const u32* C = count > 2 ? source(w, i, 3, 2) : A;                              \
    FOR_LANES {                                                                     \
      [[maybe_unused]] const u32 a = A[l], b = B[l], c = C[l];                      \
      low[l] = (expression);                                                        \
    }                                                                               \
    write(w, i);                                                                    \
  })

// Two results, each of `bits` bits, from the halves that op_sel and op_sel_hi choose.
#define PACKED(name, bits, count, expression)                                               \
  define(name, kPackedModifiers, [](Wave& w, const Instruction& i) {                        \
    for (int half = 0; half < 2; ++half) {                                                  \
      for (int n = 0; n < count; ++n) read_half(w, i, n, half, bits);                       \
      u32* to = half ? high : low;                                                          \
      FOR_LANES {                                                                           \
        [[maybe_unused]] const u32 a = sources[0][l], b = sources[1][l], c = sources[2][l]; \
        to[l] = (expression);                                                               \
      }                                                                                     \
    }                                                                                       \
    if (bits == 32) return write_wide(w, i);                                                \
    FOR_LANES low[l] = u16(low[l]) | high[l] << 16;                                         \
    write(w, i);                                                                            \
  })

// Ends a handler that has a 64-bit result.
#define WRITE_WIDE(expression)     \
  FOR_LANES {                      \
    const u64 r = (expression);    \
    low[l] = r, high[l] = r >> 32; \
  }                                \
  write_wide(w, i)
