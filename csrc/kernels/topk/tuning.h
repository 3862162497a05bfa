// Every constant that tunes top-k on the GPU. A value that could change a result does not compile.
#pragma once

#include <bit>

#include "kernels/topk/topk.h"

namespace dsa::topk {

// Every warp repeats a row's bookkeeping, so more threads make short rows slower. Two blocks share
// a multiprocessor, so that one selects while the other waits for memory.
inline constexpr int kThreads = 256;
inline constexpr int kBlocksPerMultiprocessor = 2;
// Short rows are all latency, so where no row can be long, more blocks share it.
inline constexpr int kShortBlocksPerMultiprocessor = 4;
// Two blocks of this size leave an H100 multiprocessor 92 KiB of L1.
inline constexpr int kPairedSharedBytes = 80 * 1024;

// 16-byte loads in flight for each streaming thread: one 128-byte line.
inline constexpr int kLoadsInFlight = 8;

// A pass over items takes this many at once in each thread, and any left over a vector at a time.
// More scores would spill registers. Survivors are few, so more of them would mostly be left over.
inline constexpr int kScoresPerBatch = 16;
inline constexpr int kSurvivorsPerBatch = 8;

// A bin fits a byte, and a block's histogram fits one message from each lane of a warp.
inline constexpr int kBins = 256;
// The most items that one selection handles: a 64-bit mask for each thread.
inline constexpr int kMaxItems = 64 * kThreads;
// A crossing bin up to this size is ranked pair by pair; a larger one is cheaper to bin again.
inline constexpr int kMaxFinalists = 256;
// These rounds of narrowing first measure the crossing bin's range, at the cost of a pass. The
// first finds a plateau, and the second one that had neighbours, as a masked row's -inf has. What
// is left is rarely a plateau, so later rounds take the bin's whole span.
inline constexpr int kMeasuredRounds = 2;
// From this many winners a lane, testing every bit beats searching for the set ones.
inline constexpr int kDenseWinnersPerLane = 5;

// 512 samples in all. More would cost a row of 128K several percent in memory traffic.
inline constexpr int kSamplesPerThread = 2;
// A streamed row is sampled in 16-byte runs. Neighbouring scores of real rows are correlated, so a
// run counts as this many independent draws, not as its 4 or 8.
inline constexpr int kDrawsPerRun = 2;
// With this many rows, blocks run in waves and a row that is read again delays no other. The total
// traffic is what counts then, so the sample is drawn from a quarter as many places.
inline constexpr int kThriftySampleRows = 1024;
// The floor lies this many deviations below the k-th score, plus a few draws for the skew of small
// counts. About 3 rows in 100,000 then come up short and are read again.
inline constexpr float kFloorDeviations = 4.0f;
inline constexpr float kFloorExtraDraws = 3.0f;
// The floor lies below a whole bin of the sample. That bin may add one survivor for every this many
// that are wanted: any more could fill the list, which costs more than finer bins do.
inline constexpr int kRanksPerFloorBin = 2;
// A full survivor list is cut back to its best k. That takes about as long as streaming this many
// scores, so a floor that needs it sooner, or more often, is given up for a new sample.
inline constexpr int kScoresPerCutback = 32 * 1024;

// Up to this length, a team's messages cost more than its extra blocks save.
inline constexpr int kSoloLength = 6 * 1024;
// Up to this one, eight blocks beat sixteen: each warp then has a single member to send to.
inline constexpr int kSmallTeamLength = 32 * 1024;
// Where blocks are dealt out to rows, the dealing must be paid for too, and blocks are scarce.
inline constexpr int kDealtSoloLength = 12 * 1024;
inline constexpr int kShortestDealtSlice = 4 * 1024;
// The largest cluster of any GPU, and the largest that all GPUs with clusters can place.
inline constexpr int kLargestTeam = 16;
inline constexpr int kPortableTeam = 8;
// Every block reads the length of every row in its deal, so a larger batch has several deals.
inline constexpr int kMostDealtRows = 512;
// One block streams this many scores in the time that a short row adds to a full batch. So a batch
// with a row for every so many of its width outlasts any one row, and is not worth dealing.
inline constexpr int kScoresPerShortRow = 128;
// Blocks beyond one for each row, so that a few long rows get teams in a batch that fills the GPU.
inline constexpr int kSpareBlocks = 16;
// Large clusters leave some multiprocessors unused, which a full batch notices. They are worth that
// only where a row can be this long.
inline constexpr int kStragglerLength = 256 * 1024;

// A row is split over two launches from where that saves as much as the second launch costs:
// against one block, and against one cluster. A batch shares the clusters, so the second is for
// each row.
inline constexpr int kSplitLength = 96 * 1024;
inline constexpr int kClusterSplitLength = 896 * 1024;
// Without clusters, the parts' winners then fill one block's selection.
inline constexpr int kMaxParts = kMaxItems / kMaxK;

static_assert(kThreads == 256 && kBins == kThreads && kMaxFinalists == kThreads,
              "a thread clears one bin and ranks one finalist");
static_assert(kMaxItems == 64 * kThreads, "a thread marks its items in 64 bits");
static_assert(kLoadsInFlight == 8, "a line of 16-bit scores fills a 64-bit mask");
static_assert(kScoresPerBatch >= 8 && kSurvivorsPerBatch >= 4, "a batch holds a whole vector");
static_assert(kMeasuredRounds >= 1, "the first round has no range but the one that it measures");
static_assert(kSamplesPerThread == 2, "a thrifty sample takes its runs in pairs");
static_assert(kDrawsPerRun >= 1 && kFloorDeviations >= 0 && kFloorExtraDraws >= 1,
              "the floor is the score of a sample's rank, which counts from 1");
static_assert(kLargestTeam == 16 && std::has_single_bit(unsigned{kPortableTeam}) &&
                  kPortableTeam >= 2 && kPortableTeam <= kLargestTeam,
              "teams are powers of two up to 16");
static_assert(kSoloLength >= 64 * 8 * 8 && kSmallTeamLength >= 64 * 16 * 16,
              "slices are rounded up to 64 scores, and the last must not be empty");
static_assert(kMostDealtRows >= kThreads && kMostDealtRows % kThreads == 0,
              "every thread reads as many of a deal's lengths");
static_assert(kSpareBlocks >= 0, "every row needs a block");
static_assert(kMaxParts >= 1 && kSplitLength / kMaxParts - 64 * kMaxParts > kMaxK &&
                  kClusterSplitLength / kLargestTeam - 64 * kLargestTeam > kMaxK,
              "each part has more than k scores");
static_assert(kBlocksPerMultiprocessor >= 1 && kRanksPerFloorBin >= 1 && kScoresPerCutback >= 1 &&
                  kShortestDealtSlice >= 1,
              "these are divisors");

}  // namespace dsa::topk
