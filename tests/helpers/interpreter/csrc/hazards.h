// The waits that the hardware leaves to the code: s_waitcnt after memory, and s_nop after a write.
#pragma once

#include <utility>

#include "interpreter.h"

inline u8* awaited(Wave& w, const Operand& o) {
  return (o.kind == Operand::kVector ? w.awaited_v : w.awaited_s) + o.index;
}

// Loads and stores take effect at once here, so counting on one too early has to be caught apart.
// One load may follow another into the same register.
inline void require_arrived(Wave& w, const Instruction& i) {
  if (i.unit == Unit::kOther && i.text == "s_barrier") {
    for (const Pending& each : w.lgkm) {
      if (each.from->unit == Unit::kLds && !each.from->returns) {
        fail("missing s_waitcnt for " + describe(*each.from), i);
      }
    }
  }
  for (int k = i.returns && i.unit != Unit::kScalarMemory; k < i.operands; ++k) {
    const Operand& o = i.operand[k];
    if (o.kind != Operand::kVector && o.kind != Operand::kScalar) continue;
    for (int r = 0; r < o.count; ++r) {
      if (awaited(w, o)[r]) fail("missing s_waitcnt", i);
    }
  }
}

inline bool overlap(const Operand& a, const Operand& b) {
  return a.kind == Operand::kVector && b.kind == Operand::kVector && a.index < b.index + b.count &&
         b.index < a.index + a.count;
}

// Nothing stalls a wave that uses an MFMA's result too soon, but for the next MFMA's addend.
inline void require_products(Wave& w, const Instruction& i) {
  const bool is_matrix = i.unit == Unit::kMatrix;
  for (int k = 0; w.wait_states < w.all_usable_from && k < i.operands; ++k) {
    const Operand& o = i.operand[k];
    if (o.kind != Operand::kVector || (is_matrix && (k == 0 || k == 3))) continue;
    for (int r = 0; r < o.count; ++r) {
      if (w.wait_states < w.usable_from[o.index + r]) fail("missing s_nop after an MFMA,", i);
    }
  }
  w.wait_states += i.unit == Unit::kOther ? i.cycles / 4 : 1;
  if (!is_matrix) return;
  const u32 from =
      w.wait_states + i.matrix_cycles / 4 + (i.excludes_overlap ? 2 : 3 + launch->is_gfx950);
  std::fill_n(w.usable_from + i.operand[0].index, i.operand[0].count, from);
  w.all_usable_from = std::max(w.all_usable_from, from);
}

// DPP, a swap of lanes and an MFMA must leave two wait states after a vector instruction writes a
// register that they move. The compiler sees to all such waits, but not around inline assembly.
inline void require_wait_states(Wave& w, const Instruction& i) {
  require_products(w, i);
  const int moved = i.operand[1].kind == Operand::kVector ? 1 : 2;
  const auto [first, end] = i.dpp                     ? std::pair(moved, moved + 1)
                            : i.unit == Unit::kMatrix ? std::pair(1, 4)
                                                      : std::pair(0, i.swaps_lanes ? 2 : 0);
  for (int n = first; n < end; ++n) {
    for (const Instruction* earlier : w.recent) {
      if (earlier && earlier->unit == Unit::kVector && overlap(earlier->operand[0], i.operand[n])) {
        fail("missing s_nop after " + describe(*earlier) + ",", i);
      }
    }
  }
  const bool is_long_nop = i.unit == Unit::kOther && i.cycles > 4;
  w.recent[1] = is_long_nop ? &i : w.recent[0];
  w.recent[0] = &i;
}

inline void issue(Wave& w, const Instruction& i, std::deque<Pending>& queue, u64 done_at) {
  for (int r = 0; i.returns && r < i.operand[0].count; ++r) ++awaited(w, i.operand[0])[r];
  queue.push_back({&i, done_at, std::exchange(on_arrival, nullptr)});
}

// Scalar loads return in any order, so only a count of 0 covers one.
inline void wait(Wave& w, std::deque<Pending>& queue, size_t left) {
  if (queue.size() <= left) return;
  const auto is_covered = [&](const Pending& each) {
    return left == 0 || each.from->unit != Unit::kScalarMemory;
  };
  for (size_t count = std::ranges::count_if(queue, is_covered); count > left; --count) {
    const auto oldest = std::ranges::find_if(queue, is_covered);
    const Instruction& i = *oldest->from;
    for (int r = 0; i.returns && r < i.operand[0].count; ++r) --awaited(w, i.operand[0])[r];
    w.time = std::max(w.time, oldest->done_at);
    if (oldest->on_arrival) oldest->on_arrival();
    queue.erase(oldest);
  }
}
