// Runs an instruction, and books the units that it occupies in the cycle model.
#pragma once

#include "blocks.h"
#include "hazards.h"

// The model's constants, in cycles. They were never calibrated on a GPU.
inline constexpr int kMemoryLatency = 700, kLdsLatency = 64, kScalarMemoryLatency = 150;
inline constexpr int kTakenBranch = 12, kBarrier = 8;
// How long an MFMA keeps vector instructions from starting, on gfx942 and on gfx950.
inline constexpr int kMatrixIssue[] = {4, 8};

inline constexpr u64 kMostSteps = 20'000'000;  // Of one block.

// Runs one instruction and advances the wave's clock.
inline void step(Cu& cu, Wave& w) {
  Instruction& i = program->code[w.pc];
  // A wave that waits for the matrix core books nothing, so that others can use the vector unit.
  if ((i.unit == Unit::kMatrix || i.excludes_overlap) && launch->is_timed &&
      w.time < cu.matrix[w.simd]) {
    w.time = cu.matrix[w.simd];
    return;
  }
  const int next = ++w.pc;
  i.was_reached = true;
  ++launch->instructions;
  if (++w.block->steps > kMostSteps) fail("a block that does not end", i);
  if (!w.vm.empty() || !w.lgkm.empty()) require_arrived(w, i);
  require_wait_states(w, i);
  overflow_saturates = w.overflow_saturates;
  i.run(w, i);
  if (size_t(w.pc) >= program->code.size() && !w.has_ended) fail("a jump to no instruction", i);

  switch (i.unit) {
    case Unit::kVector:
      launch->vector_cycles += i.cycles;
      [[fallthrough]];
    case Unit::kScalar: {
      u64& free_at = (i.unit == Unit::kVector ? cu.vector : cu.scalar)[w.simd];
      w.time = std::max(w.time, free_at);
      free_at = w.time + i.cycles;
      break;
    }
    case Unit::kMatrix: {
      const int held = i.excludes_overlap ? i.matrix_cycles : kMatrixIssue[launch->is_gfx950];
      w.time = std::max(w.time, cu.vector[w.simd]);
      cu.vector[w.simd] = w.time + held;
      cu.matrix[w.simd] = w.time + i.matrix_cycles;
      launch->vector_cycles += held, launch->matrix_cycles += i.matrix_cycles;
      break;
    }
    case Unit::kLds:
      cu.lds = std::max(cu.lds, w.time) + port_cycles;
      issue(w, i, w.lgkm, cu.lds + kLdsLatency);
      wait(w, w.lgkm, 15);  // The counter holds no more.
      break;
    case Unit::kMemory:
      cu.memory = std::max(cu.memory, w.time) + std::max<u64>(port_cycles, 4);
      issue(w, i, w.vm, cu.memory + kMemoryLatency);
      wait(w, w.vm, 63);
      break;
    case Unit::kScalarMemory:
      issue(w, i, w.lgkm, w.time + kScalarMemoryLatency);
      break;
    case Unit::kWait:
      wait(w, w.vm, i.vmcnt);
      wait(w, w.lgkm, i.lgkmcnt);
      break;
    case Unit::kBranch:
      if (w.pc != next) w.time += kTakenBranch;
      break;
    case Unit::kOther:
      break;
  }
  w.time += i.cycles;
}
