// The constants that the selection's data structures are built on. Results depend on them, so each
// assumption is asserted. The values that change only speed are in tuning.h.
#pragma once

#include "platform/context.h"

namespace dsa::select {

// A block that selects has two warps for each of a multiprocessor's four schedulers, so that one
// runs while the other waits. Every warp repeats a row's bookkeeping, so more would make short rows
// slower.
inline constexpr int kWarps = 8;
inline constexpr int kThreads = kWarps * (kArchitecture == Architecture::kCdna ? 64 : 32);
inline constexpr int kMaxK = 2048;

inline constexpr int kBins = 256;
// The most candidates that one block selects among.
inline constexpr int kMaxCandidates = 16 * 1024;
// A boundary bin up to this size is ranked pair by pair. A larger one is binned again.
inline constexpr int kMaxBoundaryCandidates = 256;
// The most blocks that share a row, which is the largest cluster of any GPU.
inline constexpr int kMaxGroupBlocks = 16;
// The slices of a row are a multiple of this long, so that all are aligned alike.
inline constexpr int kSliceAlignment = 64;

// The 16-byte loads that each thread of a streamed slice has in flight: one 128-byte line.
inline constexpr int kLoadsInFlight = 8;
// The scores that the bins are guessed from.
inline constexpr int kSamples = 512;
// The vectors of a streamed row that the threshold is guessed from. More would add several percent
// to the memory traffic of a row of 128K.
inline constexpr int kRunsPerThread = 2;
inline constexpr int kRuns = kRunsPerThread * kThreads;

static_assert(kBins == 256, "a bin is stored in a byte");
static_assert(kWarps == 8, "a block's warps are joined in three steps");
static_assert(kMaxBoundaryCandidates == 256, "each is ranked by a thread, or by a power of two");
static_assert(kMaxCandidates == 16 * 1024, "each thread marks its candidates in 32 or 64 bits");
static_assert(kMaxK % kThreads == 0, "each thread moves the same number of winners");
static_assert(kMaxGroupBlocks == 16, "a group's histograms are added in four doublings");
static_assert(kSliceAlignment % 8 == 0, "a slice is a whole number of 16-byte vectors");
static_assert(kLoadsInFlight == 8, "a line of 16-bit scores fills a 64-bit mask");
static_assert(kSamples % kThreads == 0 && kSamples <= kRuns,
              "each thread takes the same number of samples, at most one from each run");
static_assert(kRunsPerThread == 2, "a coarse sample takes its runs in pairs");

// Whether each of `count` slices of a row of at least `length` has more than `least` scores.
// Rounding the others up to kSliceAlignment shortens the last.
constexpr bool slices_exceed(int least, int length, int count) {
  return length / count - kSliceAlignment * count >= least;
}

}  // namespace dsa::select
