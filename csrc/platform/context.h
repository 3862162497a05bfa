// What a kernel's entry point is given to run on. Plain C++: no torch and no vendor types.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

namespace dsa {

enum class Platform { kCpu, kCuda, kRocm, kEmulator };

#if defined(DSA_PLATFORM_CUDA)
inline constexpr Platform kPlatform = Platform::kCuda;
#elif defined(DSA_PLATFORM_ROCM)
inline constexpr Platform kPlatform = Platform::kRocm;
#elif defined(DSA_PLATFORM_EMULATOR)
inline constexpr Platform kPlatform = Platform::kEmulator;
#else
inline constexpr Platform kPlatform = Platform::kCpu;
#endif

// What the kernels' tuning is chosen by. The emulator models CDNA at 64 lanes.
enum class Architecture { kNvidia, kCdna };

#if defined(DSA_PLATFORM_ROCM) || DSA_EMULATOR_LANES == 64
constexpr Architecture kArchitecture = Architecture::kCdna;
#else
constexpr Architecture kArchitecture = Architecture::kNvidia;
#endif

// The FP8 type that a GPU's warps multiply. Those that have none widen e4m3fn to fp16.
enum class Fp8Products { kWidened, kE4m3, kE4m3Fnuz };

struct DeviceInfo {
  int index;
  const char* architecture;  // What it is, such as "sm107", or "emulator".
  const char* target;        // The manifest's target whose code it runs, such as "sm100".
  int multiprocessors;
  int multiprocessor_shared_bytes;  // What its resident blocks can have between them.
  int topk_shared_bytes;
  int max_cluster_blocks;     // 1 without clusters. The driver may still refuse a size.
  bool has_dependent_launch;  // A kernel may start before the one ahead of it has ended.
  Fp8Products fp8_products;
  bool scores_portably;  // For tests: the indexer leaves out the kernel that is this GPU's own.
};

// Refuses if the NVIDIA driver is too old for the code that this build has.
void require_recent_driver();
// Of the headers that a ROCm build was compiled with.
int hip_major_version();

// Asks the driver once a device. Refuses one that this build cannot run on.
const DeviceInfo& query_device(int index);

// Host memory that every GPU can write at the same address, for the life of the process. It may be
// asked for during a capture.
void* allocate_mapped_host_memory(size_t bytes);
bool is_capturing(void* stream);
void wait_for_stream(void* stream);

class GpuContext {
 public:
  DeviceInfo device;
  void* stream;

  // Uninitialised device memory for the work that this call puts on `stream`. It is aligned as
  // torch's tensors are, which on a GPU is to at least 256 bytes.
  virtual void* scratch(size_t bytes) = 0;

 protected:
  ~GpuContext() = default;
};

class CpuContext {
 public:
  using RangeTask = std::function<void(int64_t begin, int64_t end)>;

  virtual int threads() const = 0;
  // Splits [0, count) into ranges of at least `grain` items and runs them on torch's pool.
  virtual void parallel_for(int64_t count, int64_t grain, const RangeTask& task) const = 0;

 protected:
  ~CpuContext() = default;
};

}  // namespace dsa
