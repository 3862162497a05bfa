// Runs a launch, either under random schedules or under the cycle model.
#include <numeric>
#include <utility>

#include "step.h"

namespace {

// CUs take turns of this length, so they see each other's writes in about the order of their times.
constexpr int kTurnCycles = 256;

constexpr u64 kTurnSteps = 300'000;  // Of one block, under a random schedule.

// Opens the barrier once every wave is there or has ended. Returns whether the block goes on.
bool settle(Block& block) {
  for (const Wave* w : block.waves) {
    if (can_run(*w)) return true;
  }
  const u64 time = time_of(block) + kBarrier;
  bool goes_on = false;
  for (Wave* w : block.waves) {
    if (w->is_at_barrier) w->is_at_barrier = false, w->time = time, goes_on = true;
  }
  ++block.epoch;
  return goes_on;
}

// Runs random waves for random stretches. Returns whether the block has more to do.
bool take_random_turn(Cu& cu, Block& block) {
  for (const u64 last = block.steps + kTurnSteps; block.steps < last;) {
    Wave& w = *block.waves[rng() % block.waves.size()];
    for (int left = 1 << rng() % 12; left > 0 && can_run(w) && !w.is_asleep; --left) step(cu, w);
    if (!settle(block)) return false;
    if (std::exchange(w.is_asleep, false)) break;
  }
  return true;
}

// Blocks start in any order. One that is slow, or waits for another, lets the others have turns.
void run_randomly(u64 blocks) {
  std::vector<u64> waiting(blocks);
  std::iota(waiting.begin(), waiting.end(), 0);
  std::shuffle(waiting.begin(), waiting.end(), rng);
  Cu all;
  std::deque<Block*> running;
  while (!waiting.empty() || !running.empty()) {
    if (!waiting.empty() && running.size() < launch->cus * launch->blocks_per_cu) {
      running.push_front(start_block(all, waiting.back(), 0));
      waiting.pop_back();
    }
    Block* block = running.front();
    running.pop_front();
    take_random_turn(all, *block) ? running.push_back(block) : end_block(all, block);
  }
}

Wave* earliest_wave(const Cu& cu, u64 before) {
  Wave* earliest = nullptr;
  for (const Block* block : cu.blocks) {
    for (Wave* w : block->waves) {
      if (can_run(*w) && w->time < before) earliest = w, before = w->time;
    }
  }
  return earliest;
}

// Blocks are dealt round the CUs until those are full, and then each takes the place of one that
// ends.
void run_timed(u64 blocks) {
  const u64 sample = launch->sample, all = blocks;
  // One of each run of `sample` blocks, at a place that varies, so that no axis of the grid is
  // favoured.
  const auto index = [&](u64 n) { return std::min(n * sample + n * 37 % sample, all - 1); };
  blocks = (all + sample - 1) / sample;
  std::vector<Cu> cus(std::min<u64>(launch->cus / sample, blocks));
  u64 started = 0, ended = 0;
  for (; started < std::min<u64>(blocks, cus.size() * launch->blocks_per_cu); ++started) {
    start_block(cus[started % cus.size()], index(started), 0);
  }
  for (u64 horizon = kTurnCycles; ended < blocks; horizon += kTurnCycles) {
    for (Cu& cu : cus) {
      while (Wave* w = earliest_wave(cu, horizon)) {
        step(cu, *w);
        if (can_run(*w) || settle(*w->block)) continue;
        const u64 time = time_of(*w->block);
        launch->cycles = std::max(launch->cycles, time);
        end_block(cu, w->block);
        ++ended;
        if (started < blocks) start_block(cu, index(started++), time);
      }
    }
  }
}

}  // namespace

std::string describe(const Instruction& i) {
  char address[32];
  snprintf(address, sizeof address, "0x%lX `", i.address);
  return address + i.text + "`";
}

void fail(const std::string& what, const Instruction& i) {
  throw Failure{what + " at " + describe(i)};
}

extern "C" void interpreter_seed(u64 seed) { rng.seed(seed); }
extern "C" void interpreter_make_mistake(int which) { mistake = Mistake(which); }

// Returns why it failed, or null.
extern "C" const char* interpreter_launch(Program* loaded, Launch* request) {
  static std::string message;
  program = loaded, launch = request;
  wave_pool.idle = wave_pool.all, block_pool.idle = block_pool.all;
  message.clear();
  on_arrival = nullptr;
  clamp_keeps_sign = !launch->is_timed && rng() & 1;
  const unsigned host_mode = _mm_getcsr();
  _mm_setcsr(0x1f80);  // To nearest, with denormals.
  try {
    const u64 blocks = u64(launch->grid[0]) * launch->grid[1] * launch->grid[2];
    launch->is_timed ? run_timed(blocks) : run_randomly(blocks);
  } catch (const Failure& caught) {
    message = caught.message;
  }
  _mm_setcsr(host_mode);
  return message.empty() ? nullptr : message.c_str();
}
