// What the opcodes that touch memory share. A global address is an address in this process.
#pragma once

#include "opcodes/bits.h"

enum Access { kRead, kWrite, kAtomic };

// The variant of a load or a store.
inline constexpr int kSignExtends = 1, kHighHalf = 2, kStride64 = 4, kScratch = 8, kBuffer = 16;

// native.py mirrors these two.
enum Rights : u64 {
  kReadable,
  kWritable,
  // The host reads it while kernels run, so only a store of all of it, at the scope of the system,
  // may touch it.
  kOneStore,
};
struct Range {
  u64 begin, end;
  Rights rights;

  bool allows(u64 address, int bytes, Access access, int scope) const {
    if (rights == kOneStore) {
      return access == kWrite && scope == kSystemScope && address == begin &&
             address + bytes == end;
    }
    return address >= begin && address < end && address + bytes <= end &&
           (rights == kWritable || access == kRead);
  }
};
inline std::vector<Range> ranges;

inline u8* global(const Instruction& i, u64 address, int bytes, Access access) {
  static size_t last;
  for (size_t tries = ranges.size(); tries > 0; --tries, ++last) {
    if (last >= ranges.size()) last = 0;
    if (ranges[last].allows(address, bytes, access, i.scope)) return reinterpret_cast<u8*>(address);
  }
  fail(access == kRead ? "global read out of bounds" : "global write out of bounds", i);
}

// Two waves race if they touch a byte between the same barriers, unless both read it, both update
// it atomically, or both write the same value.
inline u8* lds(Wave& w, const Instruction& i, u32 address, Access access,
               const void* value = nullptr) {
  Block& block = *w.block;
  if (u64(address) + i.bytes > launch->lds_bytes) fail("LDS access out of bounds", i);
  if (launch->is_timed) return &block.lds[address];
  const u16 self = 1 << w.index;
  for (int k = 0; k < i.bytes; ++k) {
    LdsUse& use = block.uses[address + k];
    if (use.epoch != block.epoch) use = {block.epoch};
    const bool repeats = value && block.lds[address + k] == static_cast<const u8*>(value)[k];
    const u16 rivals = (access == kRead ? 0 : use.readers) | (repeats ? 0 : use.writers) |
                       (access == kAtomic ? 0 : use.updaters);
    if (rivals & ~self) {
      fail("LDS race between waves, after " + describe(program->code[use.last]) + ",", i);
    }
    if (access != kRead || !(use.writers | use.updaters)) use.last = w.pc - 1;
    (access == kRead ? use.readers : access == kWrite ? use.writers : use.updaters) |= self;
  }
  return &block.lds[address];
}

// Each cycle serves as many lanes as fill the banks. Different words of one bank take turns, and
// so do atomics on one word.
inline u64 bank_cycles(Wave& w, const Instruction& i, const u32* addresses, bool is_atomic) {
  if (!launch->is_timed) return 0;
  const int banks = launch->lds_banks, group = banks / std::bit_ceil(u32(i.bytes + 3) / 4);
  u64 cycles = 0;
  for (int first = 0; first < 64; first += group) {
    u8 turns[64] = {}, most = 1;
    u32 latest[64];
    for (int l = first; l < first + group; ++l) {
      if (!(w.exec() >> l & 1)) continue;
      const u32 word = addresses[l] / 4, bank = word & (banks - 1);
      if (is_atomic || !turns[bank] || latest[bank] != word) most = std::max(most, ++turns[bank]);
      latest[bank] = word;
    }
    cycles += most;
  }
  return std::max<u64>(is_atomic ? 2 * cycles : cycles, 2);
}

// Moves i.bytes between memory and lane `l` of the registers from `first` on.
inline void to_registers(Wave& w, const Instruction& i, int first, int l, const void* from) {
  u32 words[4] = {};
  memcpy(words, from, i.bytes);
  if (i.variant & kSignExtends) words[0] = signed_field(words[0], 0, 8 * i.bytes);
  for (int k = 0; 4 * k < i.bytes; ++k) w.v[first + k][l] = words[k];
}
inline void from_registers(Wave& w, const Instruction& i, int first, int l, void* to) {
  u32 words[4];
  for (int k = 0; 4 * k < i.bytes; ++k) words[k] = w.v[first + k][l];
  if (i.variant & kHighHalf) words[0] >>= 16;
  memcpy(to, words, i.bytes);
}

// `base` is a pair of scalar registers or "off". Without it, `lanes` is a whole address.
inline u64 global_address(Wave& w, const Instruction& i, const Operand& lanes, const Operand& base,
                          int l) {
  const u64 upper =
      base.kind == Operand::kScalar ? read64(w, base) : u64(w.v[lanes.index + 1][l]) << 32;
  return upper + w.v[lanes.index][l] + i64(i.offset);
}

inline void define(const std::string& name, Unit unit, Handler run, int bytes, int variant,
                   int returns_with) {
  const int accepts = name.starts_with("buffer") ? kBufferModifiers : 0;
  opcodes[name] = {run, unit, accepts, bytes, 4, variant, returns_with};
}

struct Width {
  const char* suffix;
  int bytes, variant = 0;
};
