// Interprets gfx942 and gfx950 machine code, as llvm-objdump prints it.
//
//   decode.cc    Text to Instruction. It refuses any opcode, operand or modifier it does not know.
//   opcodes/     What each opcode does, with the checks of bounds and races.
//   hazards.h    The waits that the hardware leaves to the code.
//   step.h       One instruction, and its cost in the cycle model.
//   launch.cc    The order in which waves run. blocks.h starts and ends them.
//
// To add an opcode, copy the line of its nearest relative in opcodes/, take its meaning from AMD's
// CDNA3 or CDNA4 ISA guide, and add it to the self-test. Names leave out _e32, _e64, _dpp and
// _sdwa. Operands are numbered as llvm-objdump prints them, so the destination is usually 0.
#pragma once

#include <immintrin.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using i8 = int8_t;
using i16 = int16_t;
using i32 = int32_t;
using i64 = int64_t;

#define FOR_LANES for (int l = 0; l < 64; ++l)
#define FOR_ACTIVE_LANES \
  for (u64 left = w.exec(), l; left && (l = std::countr_zero(left), true); left &= left - 1)

struct Wave;
struct Instruction;
using Handler = void (*)(Wave&, const Instruction&);

// What an instruction occupies in the cycle model, and which counter s_waitcnt finds it in.
enum class Unit { kScalar, kVector, kMatrix, kLds, kMemory, kScalarMemory, kBranch, kWait, kOther };

// The modifiers that a handler honours. The decoder refuses the others.
enum Accepts {
  kLaneModifiers = 1,  // DPP and SDWA.
  kSignModifiers = 2,  // -x and |x|.
  kClamp = 4,
  kPackedModifiers = 8,  // op_sel, op_sel_hi, neg_lo and neg_hi.
  kFloatClamp = 16,
  kBufferModifiers = 32,   // offen and lds.
  kTypeModifiers = 64,     // cbsz and blgp, where they name the types of a product's sources.
  kSelectModifiers = 128,  // op_sel and op_sel_hi alone.
};

struct Opcode {
  Handler run = nullptr;
  Unit unit = Unit::kScalar;
  int accepts = 0;
  int bytes = 4;  // Of a memory access, or of a float constant among the sources.
  int cycles = 4;
  int variant = 0;        // For a handler that several opcodes share.
  int returns_with = 0;   // With this many operands or more, operand 0 arrives later. 0 is never.
  int matrix_cycles = 0;  // For which it holds the SIMD's matrix core.
  bool excludes_overlap = false;  // The matrix core and the vector unit cannot both work during it.
  bool swaps_lanes = false;
};

struct Operand {
  enum Kind : u8 { kNone, kVector, kScalar, kConstant, kScc } kind = kNone;
  bool negated = false, absolute = false, sign_extended = false;
  int index = 0, count = 1;  // Registers. a0 is vector register 256.
  u64 value = 0;
};

inline constexpr int kWholeWord = 6;  // An SDWA selector: 0-3 are bytes, and 4-5 are halves.
inline constexpr int kSystemScope = 3;

struct Instruction : Opcode {
  Operand operand[6];
  int operands = 0;
  bool returns = false;
  int offset = 0, offset0 = 0, offset1 = 0;
  int vmcnt = 63, lgkmcnt = 15;
  int scope = 0;  // Of a memory access: the bits sc1 and sc0.
  bool clamp = false, to_lds = false;
  int truth_table = 0, cbsz = 0, blgp = 0;
  int op_sel = 0, op_sel_hi = -1, neg_lo = 0, neg_hi = 0;  // A bit for each source.

  bool dpp = false, bound_ctrl = false;
  int row_mask = 15, bank_mask = 15;
  i8 dpp_lane[64];  // Where each lane reads source 0, or -1.

  bool sdwa = false, preserves_rest = false;
  int source_select[3] = {kWholeWord, kWholeWord, kWholeWord}, result_select = kWholeWord;

  int target = -1;  // Of a branch, as an index into Program::code.
  u64 address = 0;
  bool was_reached = false;
  std::string text, refusal;
};

struct Program {
  u64 base;  // Where the code object's image lies in this process.
  std::vector<Instruction> code;
  std::map<u64, int> index_at;
};

// Who has touched one byte of LDS since the last barrier, with a bit for each wave.
struct LdsUse {
  u32 epoch = 0;
  u16 readers = 0, writers = 0, updaters = 0;
  int last = 0;  // The latest instruction to change it, or else to read it.
};

struct Block {
  std::vector<Wave*> waves;
  std::vector<u8> lds;
  std::vector<LdsUse> uses;
  u32 epoch = 0;  // Each barrier starts a new one.
  u64 steps = 0;
};

// A memory operation that no s_waitcnt has covered yet.
struct Pending {
  const Instruction* from;
  u64 done_at;
  std::function<void()> on_arrival;
};

struct Wave {
  alignas(32) u32 v[512][64];
  alignas(8) u32 s[128];
  bool scc, has_ended, is_at_barrier, is_asleep, overflow_saturates;
  int pc, index, simd;
  u64 time;
  Block* block;
  std::vector<u8> scratch;
  std::deque<Pending> vm, lgkm;
  u8 awaited_v[512], awaited_s[128];
  const Instruction* recent[2];  // What filled the last two wait states.
  // Wait states so far, and the count from which an MFMA's result may be used: in each register,
  // and in all of them.
  u32 wait_states, usable_from[512], all_usable_from;

  u64& exec() { return *reinterpret_cast<u64*>(&s[126]); }
  u64& vcc() { return *reinterpret_cast<u64*>(&s[106]); }
};

// native.py mirrors this.
struct Launch {
  u64 entry;
  u64 clock;  // What s_memtime reads, or 0 for any value.
  u32 grid[3], block[3];
  u32 lds_bytes, scratch_bytes, vector_registers, accumulators, rsrc2;
  u32 user_sgprs[8];
  u32 cus, blocks_per_cu, lds_banks, is_gfx950;
  u32 is_timed;  // Run the cycle model, and not random schedules with the race check.
  u32 sample;    // The cycle model runs one block in so many, on one CU in so many.
  // The results. The last two are the cycles for which those units worked, summed over the SIMDs.
  u64 cycles, instructions, vector_cycles, matrix_cycles;
};

inline std::map<std::string, Opcode> opcodes;
inline Program* program;
inline Launch* launch;
inline std::mt19937_64 rng(1);
// A memory handler leaves here the cycles for which it holds the CU's LDS or memory port.
inline u64 port_cycles;
// And here what it does only once a wait has covered it.
inline std::function<void()> on_arrival;
// AMD's guides leave open whether `clamp` keeps -0, so random schedules try both.
inline bool clamp_keeps_sign;
// The running wave's MODE.FP16_OVFL: a finite result too large for fp16 or fp8 becomes the largest.
inline bool overflow_saturates;

// Wrong layouts, which the self-test switches on one at a time to show that it notices each.
enum Mistake {
  kNoMistake,
  kTransposed,
  kRowOrder,
  kOrderInA,
  kWholeRuns,
  kScaleByte,
  kOtherFp8,
  kOtherHalf,
  kUntransposedRead,
  kReversedLoadToLds,
  kOtherLanesSwap,
};
inline Mistake mistake;

void define_atomic_opcodes();
void define_float_opcodes();
void define_global_opcodes();
void define_integer_opcodes();
void define_lane_opcodes();
void define_lds_opcodes();
void define_matrix_opcodes();
void define_narrow_opcodes();
void define_scalar_opcodes();

struct Failure {
  std::string message;
};
std::string describe(const Instruction& i);
// Ends the launch.
[[noreturn]] void fail(const std::string& what, const Instruction& i);

inline float as_float(u32 x) { return std::bit_cast<float>(x); }
inline u32 as_bits(float x) { return std::bit_cast<u32>(x); }

inline u32 read32(const Wave& w, const Operand& o) {
  return o.kind == Operand::kScalar ? w.s[o.index] : o.kind == Operand::kScc ? w.scc : u32(o.value);
}
inline u64 read64(const Wave& w, const Operand& o) {
  if (o.kind != Operand::kScalar) return o.kind == Operand::kScc ? w.scc : o.value;
  return w.s[o.index] | u64(w.s[o.index + 1]) << 32;
}
inline void write64(Wave& w, const Operand& o, u64 x) {
  w.s[o.index] = x;
  w.s[o.index + 1] = x >> 32;
}
