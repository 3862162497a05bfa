// A warp's matrix instructions: sum += left * right, for 16-bit elements and fp32 sums.
//
// Each lane holds a fragment of each matrix, and platform/matrix_fragments.h says which elements.
// All lanes must make each call. NVIDIA's header and the emulator's have the same names:
//
//   multiply_add            the product. Its bits are the hardware's own, but a sum's bits depend
//                           only on its row of `left`, its column of `right` and its old value
//   load_tiles              four tiles of 8 rows of 16 bytes, from shared memory. Lane 8 i + r
//   names
//                           row r of tile i. From each tile, lane 4 r + w gets word w of row r
//   load_tiles_transposed   the same, as if each tile were transposed as 8 by 8 16-bit elements
//   widen_e4m3<Form>        the four e4m3 numbers of a word as fp16, exactly, in multiples of
//                           kWidenedUnit<Form>. It needs no other lane
//
// platform/fp8_dots.cuh has the products of FP8, on both vendors' GPUs. For 16-bit elements AMD has
// none yet. Its MFMA of 16 by 16 by 16 needs multiply_add, widen_e4m3 and its own places in
// matrix_fragments.h, which the emulator then follows. Only NVIDIA GPUs load tiles.
#pragma once

#include "platform/context.h"
#include "platform/device.cuh"
#include "platform/matrix_fragments.h"

namespace dsa {

inline constexpr bool kHasMatrixInstructions = kArchitecture == Architecture::kNvidia;

// A word from each of four tiles.
struct Tiles {
  uint32_t words[4];
};

// Which of a word's bytes become neighbours.
enum class Pairing { kAdjacent, kAlternate };

// Without an instruction for it, keeping a NaN makes widening half as slow again.
enum class Nan { kKept, kUnspecified };

// Bytes (0, 1) and (2, 3), or else (0, 2) and (1, 3).
struct Float16Pairs {
  uint32_t first, second;
};

}  // namespace dsa

#if defined(DSA_PLATFORM_EMULATOR)
#include "platform/emulator/matrix.h"
#else
#include "platform/nvidia/matrix.cuh"
#endif
