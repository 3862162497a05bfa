// The s_* opcodes, but for loads.
#include "opcodes/bits.h"

namespace {

Opcode& define(const std::string& name, Handler run, Unit unit = Unit::kScalar) {
  return opcodes[name] = {run, unit};
}

// A result `d` from sources `a` and `b` and the destination's `old` value, then the new SCC.
#define SOP32(name, expression, new_scc)                                                     \
  define(name, [](Wave& w, const Instruction& i) {                                           \
    [[maybe_unused]] const u32 a = read32(w, i.operand[1]), b = read32(w, i.operand[2]),     \
                               old = w.s[i.operand[0].index], scc = w.scc, d = (expression); \
    w.s[i.operand[0].index] = d;                                                             \
    w.scc = (new_scc);                                                                       \
  })

// The same from 64-bit sources. The destination has one register or two.
#define SOP64(name, expression, new_scc)                                                 \
  define(name, [](Wave& w, const Instruction& i) {                                       \
    [[maybe_unused]] const u64 a = read64(w, i.operand[1]), b = read64(w, i.operand[2]), \
                               scc = w.scc, d = (expression);                            \
    memcpy(&w.s[i.operand[0].index], &d, 4 * i.operand[0].count);                        \
    w.scc = (new_scc);                                                                   \
  }).bytes = 8

#define LOGIC(name, expression)                                         \
  SOP32("s_" name "_b32", expression, d != 0);                          \
  SOP64("s_" name "_b64", expression, d != 0);                          \
  define("s_" name "_saveexec_b64", [](Wave& w, const Instruction& i) { \
    const u64 a = read64(w, i.operand[1]), b = w.exec();                \
    w.exec() = (expression);                                            \
    write64(w, i.operand[0], b);                                        \
    w.scc = w.exec() != 0;                                              \
  })

// A handler that sets SCC from operands 0 and 1.
#define TEST(read, expression)                                       \
  [](Wave& w, const Instruction& i) {                                \
    const auto a = read(w, i.operand[0]), b = read(w, i.operand[1]); \
    w.scc = (expression) & 1;                                        \
  }

#define BRANCH(name, condition)           \
  define(                                 \
      name,                               \
      [](Wave& w, const Instruction& i) { \
        if (condition) w.pc = i.target;   \
      },                                  \
      Unit::kBranch)

bool add_overflows(u32 a, u32 b) { return (~(a ^ b) & (a ^ (a + b))) >> 31; }

u64 wide_field(u64 a, u32 first, u32 width, bool is_signed) {
  if (width == 0) return 0;
  const u64 x = is_signed ? i64(a) >> first : a >> first;
  const int rest = 64 - std::min(width, 64u);
  return is_signed ? i64(x << rest) >> rest : x << rest >> rest;
}

void jump(Wave& w, const Instruction& i, u64 address) {
  const auto found = program->index_at.find(address - program->base);
  if (found == program->index_at.end()) fail("a jump to no instruction", i);
  w.pc = found->second;
}

void define_arithmetic() {
  SOP32("s_add_u32", a + b, d < a);
  SOP32("s_sub_u32", a - b, a < b);
  SOP32("s_addc_u32", a + b + scc, (u64(a) + b + scc) >> 32);
  SOP32("s_subb_u32", a - b - scc, u64(b) + scc > a);
  SOP32("s_add_i32", a + b, add_overflows(a, b));
  SOP32("s_sub_i32", a - b, ((a ^ b) & (a ^ d)) >> 31);
  SOP32("s_addk_i32", old + i16(a), add_overflows(old, i16(a)));
  SOP32("s_lshl1_add_u32", (a << 1) + b, ((u64(a) << 1) + b) >> 32);
  SOP32("s_lshl2_add_u32", (a << 2) + b, ((u64(a) << 2) + b) >> 32);
  SOP32("s_lshl3_add_u32", (a << 3) + b, ((u64(a) << 3) + b) >> 32);
  SOP32("s_lshl4_add_u32", (a << 4) + b, ((u64(a) << 4) + b) >> 32);
  SOP32("s_mul_i32", a * b, scc);
  SOP32("s_mulk_i32", old * i16(a), scc);
  SOP32("s_mul_hi_u32", u64(a) * b >> 32, scc);
  SOP32("s_mul_hi_i32", i64(i32(a)) * i32(b) >> 32, scc);
  SOP32("s_max_u32", std::max(a, b), a > b);
  SOP32("s_min_u32", std::min(a, b), a < b);
  SOP32("s_max_i32", std::max<i32>(a, b), i32(a) > i32(b));
  SOP32("s_min_i32", std::min<i32>(a, b), i32(a) < i32(b));
  SOP32("s_abs_i32", i32(a) < 0 ? -a : a, d != 0);
  SOP32("s_absdiff_i32", i32(a - b) < 0 ? b - a : a - b, d != 0);
}

void define_bit_opcodes() {
  SOP32("s_mov_b32", a, scc);
  SOP64("s_mov_b64", a, scc);
  SOP32("s_movk_i32", i16(a), scc);
  SOP32("s_cmov_b32", scc ? a : old, scc);
  SOP32("s_cmovk_i32", scc ? i16(a) : old, scc);
  SOP32("s_cselect_b32", scc ? a : b, scc);
  SOP64("s_cselect_b64", scc ? a : b, scc);
  SOP32("s_sext_i32_i8", i8(a), scc);
  SOP32("s_sext_i32_i16", i16(a), scc);
  SOP32("s_not_b32", ~a, d != 0);
  SOP64("s_not_b64", ~a, d != 0);
  LOGIC("and", a & b);
  LOGIC("or", a | b);
  LOGIC("xor", a ^ b);
  LOGIC("andn2", a & ~b);
  LOGIC("orn2", a | ~b);
  LOGIC("nand", ~(a & b));
  LOGIC("nor", ~(a | b));
  LOGIC("xnor", ~(a ^ b));
  SOP32("s_lshl_b32", a << (b & 31), d != 0);
  SOP32("s_lshr_b32", a >> (b & 31), d != 0);
  SOP32("s_ashr_i32", i32(a) >> (b & 31), d != 0);
  SOP64("s_lshl_b64", a << (b & 63), d != 0);
  SOP64("s_lshr_b64", a >> (b & 63), d != 0);
  SOP64("s_ashr_i64", i64(a) >> (b & 63), d != 0);
  SOP32("s_bfe_u32", field(a, b & 31, b >> 16 & 127), d != 0);
  SOP32("s_bfe_i32", signed_field(a, b & 31, b >> 16 & 127), d != 0);
  SOP64("s_bfe_u64", wide_field(a, b & 63, b >> 16 & 127, false), d != 0);
  SOP64("s_bfe_i64", wide_field(a, b & 63, b >> 16 & 127, true), d != 0);
  SOP32("s_bfm_b32", ((1u << (a & 31)) - 1) << (b & 31), scc);
  SOP64("s_bfm_b64", ((1ull << (a & 63)) - 1) << (b & 63), scc);
  SOP32("s_bitset0_b32", old & ~(1u << (a & 31)), scc);
  SOP32("s_bitset1_b32", old | 1u << (a & 31), scc);
  SOP64("s_bitset0_b64", read64(w, i.operand[0]) & ~(1ull << (a & 63)), scc);
  SOP64("s_bitset1_b64", read64(w, i.operand[0]) | 1ull << (a & 63), scc);
  SOP32("s_brev_b32", reverse_bits(a), scc);
  SOP64("s_brev_b64", u64(reverse_bits(a)) << 32 | reverse_bits(a >> 32), scc);
  SOP32("s_bcnt0_i32_b32", std::popcount(~a), d != 0);
  SOP64("s_bcnt0_i32_b64", std::popcount(~a), d != 0);
  SOP32("s_bcnt1_i32_b32", std::popcount(a), d != 0);
  SOP64("s_bcnt1_i32_b64", std::popcount(a), d != 0);
  SOP32("s_ff0_i32_b32", ~a ? std::countr_one(a) : -1, scc);
  SOP64("s_ff0_i32_b64", ~a ? std::countr_one(a) : -1, scc);
  SOP32("s_ff1_i32_b32", a ? std::countr_zero(a) : -1, scc);
  SOP64("s_ff1_i32_b64", a ? std::countr_zero(a) : -1, scc);
  SOP32("s_flbit_i32_b32", a ? std::countl_zero(a) : -1, scc);
  SOP64("s_flbit_i32_b64", a ? std::countl_zero(a) : -1, scc);
  SOP32("s_flbit_i32", leading_sign_bits(a), scc);
  SOP32("s_pack_ll_b32_b16", u16(a) | b << 16, scc);
  SOP32("s_pack_lh_b32_b16", u16(a) | (b & 0xffff0000), scc);
  SOP32("s_pack_hh_b32_b16", a >> 16 | (b & 0xffff0000), scc);
}

void define_tests() {
  const auto family = [](const std::string& front, const std::string& type, Handler run) {
    for (const auto& [name, outcomes] : kComparisons) {
      define(front + name + type, run).variant = outcomes;
    }
  };
  family("s_cmp_", "_u32", TEST(read32, compare(a, b, i.variant)));
  family("s_cmp_", "_i32", TEST(read32, compare<i32>(a, b, i.variant)));
  family("s_cmp_", "_u64", TEST(read64, compare(a, b, i.variant)));
  family("s_cmpk_", "_u32", TEST(read32, compare<u32>(a, u16(b), i.variant)));
  family("s_cmpk_", "_i32", TEST(read32, compare<i32>(a, i16(b), i.variant)));
  define("s_bitcmp0_b32", TEST(read32, ~a >> (b & 31)));
  define("s_bitcmp1_b32", TEST(read32, a >> (b & 31)));
  define("s_bitcmp0_b64", TEST(read64, ~a >> (b & 63)));
  define("s_bitcmp1_b64", TEST(read64, a >> (b & 63)));
}

void define_control() {
  BRANCH("s_branch", true);
  BRANCH("s_cbranch_scc0", !w.scc);
  BRANCH("s_cbranch_scc1", w.scc);
  BRANCH("s_cbranch_vccz", !w.vcc());
  BRANCH("s_cbranch_vccnz", w.vcc());
  BRANCH("s_cbranch_execz", !w.exec());
  BRANCH("s_cbranch_execnz", w.exec());
  define("s_getpc_b64", [](Wave& w, const Instruction& i) {
    write64(w, i.operand[0], program->base + i.address + 4);
  });
  define("s_setpc_b64", [](Wave& w, const Instruction& i) { jump(w, i, read64(w, i.operand[0])); });
  define("s_swappc_b64", [](Wave& w, const Instruction& i) {
    jump(w, i, read64(w, i.operand[1]));
    write64(w, i.operand[0], program->base + i.address + 4);
  });
  define("s_barrier", [](Wave& w, const Instruction& i) { w.is_at_barrier = true; }, Unit::kOther);
  define("s_endpgm", [](Wave& w, const Instruction& i) { w.has_ended = true; }, Unit::kOther);
  define("s_sleep", [](Wave& w, const Instruction& i) { w.is_asleep = true; }, Unit::kOther);
  define("s_setreg_imm32_b32",
         [](Wave& w, const Instruction& i) { w.overflow_saturates = i.operand[1].value & 1; });
  define("s_trap", [](Wave& w, const Instruction& i) { fail("a trap", i); });
  define("s_waitcnt", [](Wave&, const Instruction&) {}, Unit::kWait);
  define("s_nop", [](Wave&, const Instruction&) {}, Unit::kOther);
  for (const char* name : {"s_setprio", "s_dcache_inv", "buffer_inv", "buffer_wbl2"}) {
    define(name, [](Wave&, const Instruction&) {});
  }
  define(
      "s_memtime",
      [](Wave& w, const Instruction& i) {
        write64(w, i.operand[0], launch->clock ? launch->clock : rng());
      },
      Unit::kScalarMemory)
      .returns_with = 1;
  opcodes["s_memrealtime"] = opcodes["s_memtime"];
}

}  // namespace

void define_scalar_opcodes() {
  define_arithmetic();
  define_bit_opcodes();
  define_tests();
  define_control();
}
