#include "platform/emulator/fibres.h"

#include <sys/mman.h>

#include <algorithm>
#include <cstring>
#include <mutex>
#include <new>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

// Saves the callee-saved registers of the System V x86-64 ABI and resumes another stack.
// swapcontext() would do, but its system call costs fifty times this.
extern "C" void dsa_switch_stack(void** save, void* resume);
asm(R"(
  .pushsection .text
  .hidden dsa_switch_stack
  .globl dsa_switch_stack
dsa_switch_stack:
  .irp reg, rbp, rbx, r12, r13, r14, r15
  pushq %\reg
  .endr
  movq %rsp, (%rdi)
  movq %rsi, %rsp
  .irp reg, r15, r14, r13, r12, rbx, rbp
  popq %\reg
  .endr
  ret
  .popsection
)");

namespace dsa::emulator {

const Coordinates* here;

namespace {

constexpr size_t kMaxFibres = 16 * 1024;
// Not a power of two, so that the tops of the stacks do not share cache sets.
constexpr size_t kStackBytes = 128 * 1024 + 320;
constexpr int kSavedRegisters = 6;

struct Fibre;

// As on the GPU, a barrier does not wait for threads that have ended.
struct Barrier {
  int members = 0;
  int arrived = 0;
  unsigned phase = 0;
  std::vector<Fibre*> waiting;
};

struct Warp {
  Barrier barrier;
  uint32_t offers[2]
                 [kLanes];  // By phase, since a fast lane may offer again before a slow one reads.
  WarpTable tables[2];
};

struct alignas(16) SharedChunk {
  unsigned char bytes[16];
};

struct Block {
  Barrier barrier;
  Barrier numbered_barriers[16];
  bool votes[2];  // By phase, like a warp's offers.
  std::vector<Warp> warps;
  std::vector<SharedChunk> shared;
};

struct Fibre {
  Coordinates coordinates;
  void* stack_pointer;
  Block* block;
  Warp* warp;
  int lane;
};

struct Cluster {
  void (*kernel)(const void*);
  const void* params;
  std::vector<Block> blocks;
  std::vector<Fibre> fibres;
  std::vector<Fibre*> ready;
  std::vector<Fibre*> sleepers;
  Barrier barrier;
  void* scheduler = nullptr;
  const char* fault = nullptr;
};

Cluster* cluster;
Fibre* current;
std::minstd_rand order;

// Returns the stack to resume. It is the scheduler's once no fibre can or may run.
void* take_next() {
  if (cluster->ready.empty() || cluster->fault) return cluster->scheduler;
  current = cluster->ready.back();
  cluster->ready.pop_back();
  here = &current->coordinates;
  return current->stack_pointer;
}

// One fibre hands over straight to the next. That has usually stopped at the same place, so the
// processor predicts its returns.
void yield() {
  void** const own = &current->stack_pointer;
  void* const next = take_next();
  if (next != *own) dsa_switch_stack(own, next);
}

// The ready list is a stack, so the warp that moved last runs as far ahead as it can.
void make_ready(std::vector<Fibre*>& fibres) {
  if (fibres.empty()) return;
  const auto first = fibres.begin() + order() % fibres.size();
  cluster->ready.insert(cluster->ready.end(), first, fibres.end());
  cluster->ready.insert(cluster->ready.end(), fibres.begin(), first);
  fibres.clear();
}

void release_if_complete(Barrier& barrier) {
  if (barrier.arrived == 0 || barrier.arrived < barrier.members) return;
  barrier.arrived = 0;
  ++barrier.phase;
  make_ready(barrier.waiting);
}

void arrive_and_wait(Barrier& barrier) {
  barrier.waiting.push_back(current);
  ++barrier.arrived;
  release_if_complete(barrier);
  yield();
}

void leave(Barrier& barrier) {
  --barrier.members;
  release_if_complete(barrier);
}

void fibre_main() {
  cluster->kernel(cluster->params);
  --current->warp->barrier.members;
  leave(current->block->barrier);
  leave(cluster->barrier);
  yield();
}

void* fresh_stack(size_t index) {
  static void* const stacks = mmap(nullptr, kMaxFibres * kStackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (stacks == MAP_FAILED) throw std::bad_alloc();
  // fibre_main() is entered by a return, and expects the alignment that a call would leave.
  void** top = reinterpret_cast<void**>(static_cast<char*>(stacks) + (index + 1) * kStackBytes) - 2;
  *top = reinterpret_cast<void*>(fibre_main);
  return top - kSavedRegisters;
}

void populate(Cluster& c, dim3 first_block, dim3 grid, dim3 size, int shared_bytes) {
  const int threads = size.x * size.y * size.z;
  c.fibres.clear();
  c.fibres.reserve(c.blocks.size() * threads);
  c.barrier = {static_cast<int>(c.blocks.size()) * threads, 0, 0, {}};
  for (dim3 index = first_block; Block& block : c.blocks) {
    block.barrier.members = threads;
    block.warps.resize((threads + kLanes - 1) / kLanes);
    block.shared.resize((shared_bytes + sizeof(SharedChunk) - 1) / sizeof(SharedChunk));
    auto* shared = reinterpret_cast<unsigned char*>(block.shared.data());
    std::fill_n(shared, shared_bytes, order() | 1);
    for (int t = 0; t < threads; ++t) {
      Warp& warp = block.warps[t / kLanes];
      ++warp.barrier.members;
      const dim3 thread(t % size.x, t / size.x % size.y, t / size.x / size.y);
      c.fibres.push_back(
          {{thread, index, grid, shared}, fresh_stack(c.fibres.size()), &block, &warp, t % kLanes});
    }
    ++index.x;
  }
}

void run_cluster(Cluster& c) {
  std::vector<Fibre*> all;
  for (Fibre& fibre : c.fibres) all.push_back(&fibre);
  make_ready(all);
  if (!c.ready.empty()) dsa_switch_stack(&c.scheduler, take_next());
  if (!c.fault && c.barrier.members > 0) c.fault = "deadlock: threads wait at different barriers";
  if (c.fault) throw std::runtime_error(std::string("dsa_kernels emulator: ") + c.fault);
}

}  // namespace

void fault(const char* what) {
  cluster->fault = what;
  yield();
  __builtin_unreachable();
}

bool block_barrier(bool vote) {
  Block& block = *current->block;
  bool& any = block.votes[block.barrier.phase % 2];
  any = vote || (block.barrier.arrived > 0 && any);
  arrive_and_wait(block.barrier);
  return any;
}

void numbered_barrier(int number, int threads) {
  Barrier& barrier = current->block->numbered_barriers[number];
  if (barrier.arrived > 0 && barrier.members != threads) fault("a barrier's threads disagree");
  barrier.members = threads;
  arrive_and_wait(barrier);
}

void cluster_sync() { arrive_and_wait(cluster->barrier); }

void sleep() {
  cluster->sleepers.push_back(current);
  yield();
}

void wake_sleepers() { make_ready(cluster->sleepers); }

const uint32_t* warp_exchange(uint32_t value) {
  Warp& warp = *current->warp;
  if (warp.barrier.members != kLanes) fault("a warp collective with lanes missing");
  uint32_t* offers = warp.offers[warp.barrier.phase % 2];
  offers[current->lane] = value;
  arrive_and_wait(warp.barrier);
  return offers;
}

WarpTable& next_warp_table() { return current->warp->tables[current->warp->barrier.phase % 2]; }

void* shared_in_block(const void* shared, int rank) {
  if (rank < 0 || rank >= static_cast<int>(cluster->blocks.size())) fault("no such block");
  Block& block = cluster->blocks[rank];
  if (&block != current->block && cluster->barrier.phase == 0) {
    fault("used the shared memory of a block that may not have started");
  }
  if (block.barrier.members == 0) fault("used the shared memory of a block that has ended");
  return reinterpret_cast<unsigned char*>(block.shared.data()) +
         (static_cast<const unsigned char*>(shared) - here->shared);
}

void run_grid(void (*kernel)(const void*), const void* params, dim3 grid, dim3 block,
              int shared_bytes, int cluster_blocks) {
  static std::mutex one_launch_at_a_time;
  const std::lock_guard lock(one_launch_at_a_time);
  order.seed(1 + grid.x + shared_bytes);
  Cluster c{kernel, params, std::vector<Block>(cluster_blocks), {}, {}, {}, {}};
  cluster = &c;
  for (unsigned z = 0; z < grid.z; ++z) {
    for (unsigned y = 0; y < grid.y; ++y) {
      for (unsigned x = 0; x < grid.x; x += cluster_blocks) {
        populate(c, dim3(x, y, z), grid, block, shared_bytes);
        run_cluster(c);
      }
    }
  }
}

}  // namespace dsa::emulator
