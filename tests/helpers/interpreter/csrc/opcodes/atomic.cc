// Atomics in LDS and in global memory.
#include "opcodes/memory.h"

namespace {

// An atomic's variant is its index here. `m` is the memory, and `y` is only compared. 32-bit values
// arrive sign-extended, which keeps both their signed and their unsigned order.
struct Atomic {
  const char *global_name, *lds_name, *lds_type;
  u64 (*apply)(u64 m, u64 x, u64 y);
};
#define UPDATE(expression) [](u64 m, u64 x, u64 y) -> u64 { return expression; }
const Atomic kAtomics[] = {
    {"add", "add", "u", UPDATE(m + x)},
    {"sub", "sub", "u", UPDATE(m - x)},
    {"inc", "inc", "u", UPDATE(m >= x ? 0 : m + 1)},
    {"dec", "dec", "u", UPDATE(m == 0 || m > x ? x : m - 1)},
    {"and", "and", "b", UPDATE(x & m)},
    {"or", "or", "b", UPDATE(m | x)},
    {"xor", "xor", "b", UPDATE(m ^ x)},
    {"umax", "max", "u", UPDATE(std::max(m, x))},
    {"umin", "min", "u", UPDATE(std::min(m, x))},
    {"smax", "max", "i", UPDATE(std::max<i64>(m, x))},
    {"smin", "min", "i", UPDATE(std::min<i64>(m, x))},
    {"swap", "wrxchg", "b", UPDATE(x)},
    {"cmpswap", "cmpst", "b", UPDATE(m == y ? x : m)},
};

// Lanes take turns in no promised order, so a random schedule starts at any of them.
template <class PlaceOf>
void update(Wave& w, const Instruction& i, int value, int expected, PlaceOf place_of) {
  const auto extend = [&](u64 x) { return i.bytes == 4 ? i64(i32(x)) : x; };
  const int first = launch->is_timed ? 0 : rng() % 64;
  for (int turn = 0; turn < 64; ++turn) {
    const int l = (first + turn) % 64;
    if (!(w.exec() >> l & 1)) continue;
    u8* place = place_of(l);
    if (reinterpret_cast<u64>(place) % i.bytes) fail("unaligned atomic", i);
    u64 old = 0;
    memcpy(&old, place, i.bytes);
    const auto read = [&](int r) { return extend(w.v[r][l] | u64(w.v[r + i.bytes / 8][l]) << 32); };
    const u64 updated = kAtomics[i.variant].apply(extend(old), read(value), read(expected));
    memcpy(place, &updated, i.bytes);
    if (i.returns) w.v[i.operand[0].index][l] = old;
    if (i.returns && i.bytes == 8) w.v[i.operand[0].index + 1][l] = old >> 32;
  }
}

void lds_atomic(Wave& w, const Instruction& i) {
  const u32* addresses = w.v[i.operand[i.returns].index];
  port_cycles = bank_cycles(w, i, addresses, true);
  update(w, i, i.operand[i.operands - 1].index, i.operand[i.returns + 1].index,
         [&](int l) { return lds(w, i, addresses[l] + i.offset, kAtomic); });
}

void global_atomic(Wave& w, const Instruction& i) {
  const Operand* o = i.operand + i.returns;
  port_cycles = std::popcount(w.exec()) / 4;
  update(w, i, o[1].index, o[1].index + o[1].count - i.bytes / 4,
         [&](int l) { return global(i, global_address(w, i, o[0], o[2], l), i.bytes, kAtomic); });
}

void define_atomics(int bytes) {
  for (const Atomic& atomic : kAtomics) {
    const int index = &atomic - kAtomics;
    const std::string front = std::string("ds_") + atomic.lds_name + "_";
    const std::string type = atomic.lds_type + std::to_string(8 * bytes);
    define(front + type, Unit::kLds, lds_atomic, bytes, index, 0);
    define(front + "rtn_" + type, Unit::kLds, lds_atomic, bytes, index, 1);
    const std::string name = atomic.global_name + std::string(bytes == 8 ? "_x2" : "");
    define("global_atomic_" + name, Unit::kMemory, global_atomic, bytes, index, 4);
    define("flat_atomic_" + name, Unit::kMemory, global_atomic, bytes, index, 3);
  }
}

}  // namespace

void define_atomic_opcodes() {
  define_atomics(4);
  define_atomics(8);
}
