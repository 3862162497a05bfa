// The ds_* opcodes, but for atomics.
#include "opcodes/memory.h"

namespace {

// ds_read2 and ds_write2 have two places, whose offsets count elements.
template <int kPlaces>
u32 lds_offset(const Instruction& i, int place) {
  if (kPlaces == 1) return i.offset;
  return (place ? i.offset1 : i.offset0) * i.bytes * (i.variant & kStride64 ? 64 : 1);
}

template <int kPlaces>
void lds_read(Wave& w, const Instruction& i) {
  const u32* addresses = w.v[i.operand[1].index];
  port_cycles = kPlaces * bank_cycles(w, i, addresses, false);
  FOR_ACTIVE_LANES {
    const u32 address = addresses[l];  // The result may overwrite it.
    for (int place = 0; place < kPlaces; ++place) {
      to_registers(w, i, i.operand[0].index + place * i.bytes / 4, l,
                   lds(w, i, address + lds_offset<kPlaces>(i, place), kRead));
    }
  }
}

template <int kPlaces>
void lds_write(Wave& w, const Instruction& i) {
  const u32* addresses = w.v[i.operand[0].index];
  port_cycles = kPlaces * bank_cycles(w, i, addresses, false);
  FOR_ACTIVE_LANES
  for (int place = 0; place < kPlaces; ++place) {
    u8 value[16];
    from_registers(w, i, i.operand[1 + place].index, l, value);
    memcpy(lds(w, i, addresses[l] + lds_offset<kPlaces>(i, place), kWrite, value), value, i.bytes);
  }
}

// Each lane reads 8 bytes. Those of 16 lanes, end to end, are a matrix of 16 columns, and each of
// the lanes gets one column. The variant is an element's bits.
void transposing_read(Wave& w, const Instruction& i) {
  if (~w.exec()) fail("unknown meaning with inactive lanes", i);
  const u32* addresses = w.v[i.operand[1].index];
  port_cycles = bank_cycles(w, i, addresses, false);
  u64 read[64];
  FOR_LANES {
    if ((addresses[l] + i.offset) % 8) fail("unaligned transposing read", i);
    memcpy(&read[l], lds(w, i, addresses[l] + i.offset, kRead), 8);
  }
  const int bits = i.variant, held = 64 / bits;
  FOR_LANES {
    u64 column = 0;
    for (int row = 0; row < held; ++row) {
      const int at = mistake == kUntransposedRead ? l % 16 * held + row : 16 * row + l % 16;
      column |= (read[(l & 48) + at / held] >> at % held * bits & ((1 << bits) - 1)) << row * bits;
    }
    w.v[i.operand[0].index][l] = column, w.v[i.operand[0].index + 1][l] = column >> 32;
  }
}

// Every lane reads before any is written, and an inactive one reads as 0.
template <class LaneOf>
void gather_lanes(Wave& w, const Instruction& i, const u32* values, LaneOf lane_of) {
  u32 gathered[64];
  FOR_LANES gathered[l] = w.exec() >> lane_of(l) & 1 ? values[lane_of(l)] : 0;
  FOR_ACTIVE_LANES w.v[i.operand[0].index][l] = gathered[l];
  port_cycles = 4;
}

void backward_permute(Wave& w, const Instruction& i) {
  gather_lanes(w, i, w.v[i.operand[2].index],
               [&](int l) { return (w.v[i.operand[1].index][l] + i.offset) / 4 % 64; });
}

void forward_permute(Wave& w, const Instruction& i) {
  const u32 *addresses = w.v[i.operand[1].index], *values = w.v[i.operand[2].index];
  u32 sent[64] = {};
  FOR_ACTIVE_LANES sent[(addresses[l] + i.offset) / 4 % 64] = values[l];
  FOR_ACTIVE_LANES w.v[i.operand[0].index][l] = sent[l];
  port_cycles = 4;
}

void swizzle(Wave& w, const Instruction& i) {
  const int pattern = i.offset;
  if (pattern >= 0xc000) fail("unknown swizzle mode", i);
  gather_lanes(w, i, w.v[i.operand[1].index], [&](int l) {
    if (pattern & 0x8000) return (l & 60) | (pattern >> 2 * (l & 3) & 3);
    return (l & 32) | ((((l & pattern) | pattern >> 5) ^ pattern >> 10) & 31);
  });
}

}  // namespace

void define_lds_opcodes() {
  const std::string ds = "ds_";
  for (const Width x : {Width{"u8", 1},
                        {"i8", 1, kSignExtends},
                        {"u16", 2},
                        {"i16", 2, kSignExtends},
                        {"b32", 4},
                        {"b64", 8},
                        {"b96", 12},
                        {"b128", 16}}) {
    define(ds + "read_" + x.suffix, Unit::kLds, lds_read<1>, x.bytes, x.variant, 1);
  }
  for (const Width x : {Width{"b8", 1},
                        {"b8_d16_hi", 1, kHighHalf},
                        {"b16", 2},
                        {"b16_d16_hi", 2, kHighHalf},
                        {"b32", 4},
                        {"b64", 8},
                        {"b96", 12},
                        {"b128", 16}}) {
    define(ds + "write_" + x.suffix, Unit::kLds, lds_write<1>, x.bytes, x.variant, 0);
  }
  for (const Width x :
       {Width{"_b32", 4}, {"_b64", 8}, {"st64_b32", 4, kStride64}, {"st64_b64", 8, kStride64}}) {
    define(ds + "read2" + x.suffix, Unit::kLds, lds_read<2>, x.bytes, x.variant, 1);
    define(ds + "write2" + x.suffix, Unit::kLds, lds_write<2>, x.bytes, x.variant, 0);
  }
  for (const int bits : {4, 8, 16}) {
    define("ds_read_b64_tr_b" + std::to_string(bits), Unit::kLds, transposing_read, 8, bits, 1);
  }
  define("ds_bpermute_b32", Unit::kLds, backward_permute, 4, 0, 1);
  define("ds_permute_b32", Unit::kLds, forward_permute, 4, 0, 1);
  define("ds_swizzle_b32", Unit::kLds, swizzle, 4, 0, 1);
}
