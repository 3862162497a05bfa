// Scoring on sm90: a block for each multiprocessor. docs/indexer-algorithm.md walks through it.
#include "kernels/indexer/sm90/inspect.cuh"
#include "kernels/indexer/sm90/load.cuh"
#include "kernels/indexer/sm90/team.cuh"
#include "platform/nvidia/sm90/tensor_map.cuh"

namespace dsa::indexer::sm90 {

// A block of three warpgroups starts with 168 registers a thread, and then divides them so.
inline constexpr int kTeamRegisters = 232;
inline constexpr int kLoaderRegisters = 40;

// Decode leaves top-k half of the registers.
template <class Memory>
DSA_KERNEL(kBlockThreads, Memory::kIsDecode ? 2 : 1)
void indexer_score(const __grid_constant__ Launch launch) {
  extern __shared__ __align__(kSwizzleBytes) unsigned char swizzled_memory[];
  // Through a shuffle, or the assembler would derive the address again in every loop.
  Memory& memory = *static_cast<Memory*>(
      __cvta_shared_to_generic(read_lane(shared_address(swizzled_memory), 0)));
  const Chunk& chunk = launch.chunk;
  const int warp = read_lane(warp_index(), 0);

  // All that needs no global memory overlaps the end of the kernel before.
  const int32_t* table_line = warp == kTablePrefetcher ? table_line_to_prefetch(chunk) : nullptr;
  const uint32_t prefetcher = kTeamWarps - 1 - warp;
  const auto early =
      prefetcher < kPagePrefetchers
          ? PageToPrefetch(chunk, launch.even_tiles, prefetcher * gridDim.x + blockIdx.x)
          : PageToPrefetch();
  if (warp == kPageLoader) {
    memory.page_ring.open(kTeamWarps + 1);
    if (is_elected()) prefetch_map(launch.pages);
  } else if (warp == kBarrierInitializer) {
    memory.loaders_assigned.open(kLoaderWarps);
  } else if (warp == kQueryLoader) {
    memory.query_ring.open(kTeamWarps);
    if (is_elected()) {
      prefetch_map(launch.single_queries);
      if (!Memory::kIsDecode) prefetch_map(launch.interleaved_queries);
    }
  }
  Segments<Memory> segments(launch, memory);
  clear_assignment(chunk, memory);
  __syncthreads();
  wait_for_prior_kernels();
  release_next_kernel();  // This early costs a little in a loop, and saves more in a layer.
  if (table_line) prefetch(table_line);
  if (early.entry && is_elected()) {
    // Asking for page -1 would be harmless, but it slows the smallest calls.
    if (const int32_t page = early.look_up(); page >= 0) prefetch_box(launch.pages, page);
  }
  segments.assign(warp == kPageLoader || warp == kQueryLoader);

  if (warp < kTeamWarps) {
    if constexpr (!Memory::kIsDecode) take_registers<kTeamRegisters>();
    Team<Memory>(chunk, memory, warp / (kTeamWarps / kTeams)).run(segments);
  } else {
    if constexpr (!Memory::kIsDecode) give_up_registers<kLoaderRegisters>();
    if (warp == kPageLoader) {
      load_pages(launch, memory, segments);
    } else if (warp == kQueryLoader) {
      load_queries(launch, memory, segments);
    } else if (warp == kPageInspector) {
      inspect_scored_pages(chunk, memory, segments);
    } else if (warp == kRowInspector) {
      inspect_rows(chunk, blockIdx.x, gridDim.x);
    }
  }
}

namespace {

template <int kHeads, bool kIsDecode>
void launch_scoring(const Chunk& chunk, const GpuContext& gpu) {
  using Memory = BlockMemory<kHeads, kIsDecode>;
  static_assert(sizeof(Memory) <= 227 * 1024);
  Launch arguments{.pages = map_of(page_box(chunk.inputs), gpu),
                   .single_queries = map_of(query_box(chunk.inputs, 1), gpu),
                   .chunk = chunk,
                   .even_tiles = EvenTiles(chunk)};
  if (!kIsDecode) arguments.interleaved_queries = map_of(query_box(chunk.inputs, kQuadLanes), gpu);
  const LaunchShape shape{.grid = dim3(gpu.device.multiprocessors),
                          .block = dim3(kBlockThreads),
                          .shared_bytes = Memory::bytes_for(chunk.rows),
                          .leaves_room_for_next = kIsDecode};
  launch<indexer_score<Memory>>(shape, gpu, arguments);
}

template <int kHeads>
void launch_scoring(const Chunk& chunk, const GpuContext& gpu) {
  chunk.inputs.cu_seqlens_q ? launch_scoring<kHeads, false>(chunk, gpu)
                            : launch_scoring<kHeads, true>(chunk, gpu);
}

}  // namespace

void score(const Chunk& chunk, const GpuContext& gpu) {
  chunk.inputs.heads == 64 ? launch_scoring<64>(chunk, gpu) : launch_scoring<32>(chunk, gpu);
}

}  // namespace dsa::indexer::sm90
