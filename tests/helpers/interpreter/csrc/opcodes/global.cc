// Loads and stores of global, buffer, scratch and scalar memory.
#include <array>
#include <utility>

#include "opcodes/memory.h"

namespace {

// See interpreter_watch.
struct {
  u64 begin, end;
  u8* marks;
} watched;

u8* scratch(Wave& w, const Instruction& i, const Operand& lanes, const Operand& base, int l) {
  const u32 own = lanes.kind == Operand::kVector ? w.v[lanes.index][l] : 0;
  const u64 address = u32(own + read32(w, base) + i.offset);
  if (address + i.bytes > launch->scratch_bytes) fail("scratch access out of bounds", i);
  return &w.scratch[l * launch->scratch_bytes + address];
}

template <class AddressOf>
void mark_if_scattered(Wave& w, const Instruction& i, AddressOf address) {
  u64 lowest = ~0ull, highest = 0;
  FOR_ACTIVE_LANES lowest = std::min(lowest, address(l)), highest = std::max(highest, address(l));
  if (lowest < watched.begin || highest + i.bytes > watched.end || highest < lowest + 16384) return;
  FOR_ACTIVE_LANES memset(watched.marks + (address(l) - watched.begin), 1, i.bytes);
}

// The memory port moves one 64-byte line a cycle.
template <Access kAccess>
void load_or_store(Wave& w, const Instruction& i) {
  const Operand &lanes = i.operand[kAccess == kRead], &data = i.operand[kAccess != kRead];
  if (kAccess == kRead && watched.marks && !(i.variant & kScratch)) {
    mark_if_scattered(w, i, [&](int l) { return global_address(w, i, lanes, i.operand[2], l); });
  }
  u64 line = 0;
  port_cycles = i.variant & kScratch ? i.bytes : 0;
  FOR_ACTIVE_LANES {
    u8* place;
    if (i.variant & kScratch) {
      place = scratch(w, i, lanes, i.operand[2], l);
    } else {
      const u64 address = global_address(w, i, lanes, i.operand[2], l);
      port_cycles += address / 64 != line;
      line = address / 64;
      place = global(i, address, i.bytes, kAccess);
    }
    kAccess == kRead ? to_registers(w, i, data.index, l, place)
                     : from_registers(w, i, data.index, l, place);
  }
}

struct Span {
  u64 address;
  int bytes;
};

// The part of a lane's access that lies inside a raw buffer. Each word is checked on its own.
// Operands from `first` on are the lanes' offsets or "off", the descriptor, and a scalar offset.
Span buffer_span(Wave& w, const Instruction& i, int first, int l) {
  const Operand* o = i.operand + first;
  const u32* descriptor = w.s + o[1].index;
  const bool has_format = descriptor[3] >> 15 & 15, adds_lane = descriptor[3] >> 23 & 1;
  if (descriptor[1] >> 16 || !has_format || adds_lane) fail("unknown kind of buffer", i);
  const u64 offset = u64(o[0].kind == Operand::kVector ? w.v[o[0].index][l] : 0) + i.offset;
  const u64 extra = read32(w, o[2]);
  const auto inside = [&](i64 at) { return std::clamp<i64>(descriptor[2] - at, 0, i.bytes); };
  const int bytes = inside(offset);
  if (offset >> 32 || bytes != inside(offset + extra) || bytes % std::min(i.bytes, 4)) {
    fail("unknown range check: the offset wraps, or the scalar one or part of a word decides it",
         i);
  }
  return {read64(w, o[1]) + offset + extra, bytes};
}

// Loads what lies outside a buffer as 0.
void load_span(const Instruction& i, Span span, u64& line, void* to) {
  memset(to, 0, 16);
  if (span.bytes == 0) return;
  port_cycles += std::exchange(line, span.address / 64) != span.address / 64;
  memcpy(to, global(i, span.address, span.bytes, kRead), span.bytes);
}

// Lanes go to consecutive places from M0 on. Those hold garbage until a wait covers the load.
void load_to_lds(Wave& w, const Instruction& i) {
  if (i.bytes != 4 && i.bytes != 16) fail("unknown size of a load to LDS", i);
  const auto span = [&](int l) {
    if (i.variant & kBuffer) return buffer_span(w, i, 0, l);
    return Span{global_address(w, i, i.operand[0], i.operand[1], l), i.bytes};
  };
  if (watched.marks) mark_if_scattered(w, i, [&](int l) { return span(l).address; });
  std::vector<std::pair<u32, std::array<u8, 16>>> loaded;
  u64 line = 0;
  port_cycles = 0;
  FOR_ACTIVE_LANES {
    auto& [place, value] = loaded.emplace_back();
    place = w.s[124] + i.offset + (mistake == kReversedLoadToLds ? 63 - l : l) * i.bytes;
    load_span(i, span(l), line, value.data());
    std::generate_n(lds(w, i, place, kWrite), i.bytes, std::ref(rng));
  }
  on_arrival = [&w, &i, loaded] {
    for (const auto& [place, value] : loaded) memcpy(lds(w, i, place, kWrite), &value, i.bytes);
  };
}

void buffer_load(Wave& w, const Instruction& i) {
  if (i.to_lds) return load_to_lds(w, i);
  if (watched.marks)
    mark_if_scattered(w, i, [&](int l) { return buffer_span(w, i, 1, l).address; });
  u64 line = 0;
  port_cycles = 0;
  FOR_ACTIVE_LANES {
    u8 value[16];
    load_span(i, buffer_span(w, i, 1, l), line, value);
    to_registers(w, i, i.operand[0].index, l, value);
  }
}

void buffer_store(Wave& w, const Instruction& i) {
  if (i.to_lds) fail("unknown store from LDS", i);
  u64 line = 0;
  port_cycles = 0;
  FOR_ACTIVE_LANES {
    const auto [address, bytes] = buffer_span(w, i, 1, l);
    if (bytes == 0) continue;
    u8 value[16];
    from_registers(w, i, i.operand[0].index, l, value);
    port_cycles += std::exchange(line, address / 64) != address / 64;
    memcpy(global(i, address, bytes, kWrite), value, bytes);
  }
}

void scalar_load(Wave& w, const Instruction& i) {
  const Operand& extra = i.operand[2];
  const u64 address = read64(w, i.operand[1]) + i64(i.offset) +
                      (extra.kind == Operand::kScalar ? w.s[extra.index] : extra.value);
  if (address % 4) fail("unaligned scalar load", i);
  const int bytes = 4 * i.operand[0].count;
  memcpy(&w.s[i.operand[0].index], global(i, address, bytes, kRead), bytes);
}

// flat_* can reach LDS or scratch only through operands that the decoder refuses.
void define_loads_and_stores(const std::string& space, int variant,
                             Handler load = load_or_store<kRead>,
                             Handler store = load_or_store<kWrite>) {
  for (const Width x : {Width{"ubyte", 1},
                        {"sbyte", 1, kSignExtends},
                        {"ushort", 2},
                        {"sshort", 2, kSignExtends},
                        {"dword", 4},
                        {"dwordx2", 8},
                        {"dwordx3", 12},
                        {"dwordx4", 16}}) {
    define(space + "_load_" + x.suffix, Unit::kMemory, load, x.bytes, x.variant | variant, 1);
  }
  for (const Width x : {Width{"byte", 1},
                        {"byte_d16_hi", 1, kHighHalf},
                        {"short", 2},
                        {"short_d16_hi", 2, kHighHalf},
                        {"dword", 4},
                        {"dwordx2", 8},
                        {"dwordx3", 12},
                        {"dwordx4", 16}}) {
    define(space + "_store_" + x.suffix, Unit::kMemory, store, x.bytes, x.variant | variant, 0);
  }
}

}  // namespace

void define_global_opcodes() {
  define_loads_and_stores("global", 0);
  define_loads_and_stores("flat", 0);
  define_loads_and_stores("scratch", kScratch);
  define_loads_and_stores("buffer", kBuffer, buffer_load, buffer_store);
  define("global_load_lds_dword", Unit::kMemory, load_to_lds, 4, 0, 0);
  define("global_load_lds_dwordx4", Unit::kMemory, load_to_lds, 16, 0, 0);
  for (const std::string count : {"", "x2", "x4", "x8", "x16"}) {
    define("s_load_dword" + count, Unit::kScalarMemory, scalar_load, 4, 0, 1);
  }
}

// All the global memory that launches may touch from now on.
extern "C" void interpreter_allow(const Range* first, int count) {
  ranges.assign(first, first + count);
}

// Marks each byte of [begin, end) that is read by a load whose lanes lie far apart. That finds
// where a kernel samples a row. Null `marks` turn it off.
extern "C" void interpreter_watch(u64 begin, u64 end, u8* marks) { watched = {begin, end, marks}; }
