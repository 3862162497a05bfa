// How the GPU copy is cut up. A value that could change a result does not compile.
#pragma once

#include "kernels/metadata_copy/metadata_copy.h"

namespace dsa::metadata_copy {

inline constexpr int kThreads = 256;
// The threads that copy one piece of one row. They are less than a block so that narrow tables fill
// blocks, and a whole number of warps on every GPU so that no warp diverges.
inline constexpr int kPieceThreads = 64;
inline constexpr int kPiecesPerBlock = kThreads / kPieceThreads;
inline constexpr int kVectorColumns = 4;  // 16 bytes.
inline constexpr int kManyVectors = 4;
inline constexpr int kBlocksPerMultiprocessor = 4;  // At most 64 registers a thread.

static_assert(kVectorColumns == 4, "a vector is one Bytes16");
static_assert(kPieceThreads >= 64 && kThreads % kPieceThreads == 0 && kThreads <= 1024,
              "a block is a whole number of pieces, and the grid counts them in 32 bits");
static_assert(kManyVectors >= 1);

DSA_HOST_DEVICE constexpr int piece_columns(int vectors_per_thread) {
  return kPieceThreads * kVectorColumns * vectors_per_thread;
}

// A small copy takes one trip to memory, so each thread takes one vector. One that would not be
// resident at once takes several, which leaves fewer blocks to start: with live prefixes, most of
// them start only to find that they have nothing to do.
inline bool wants_many_vectors(int64_t elements, const DeviceInfo& device) {
  return elements >
         int64_t{device.multiprocessors} * kBlocksPerMultiprocessor * kThreads * kVectorColumns;
}

}  // namespace dsa::metadata_copy
