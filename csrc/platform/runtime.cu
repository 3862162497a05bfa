// platform/runtime.cuh on a real GPU. Written against CUDA's runtime; hipify makes it HIP's.
#include <dlfcn.h>

#include <algorithm>
#include <atomic>
#include <mutex>
#include <stdexcept>
#include <string>

#include "platform/refusal.h"
#include "platform/runtime.cuh"
#include "platform/target.h"

namespace dsa {
namespace {

constexpr int kDefaultSharedBytes = 48 * 1024;  // A kernel must opt in to more.
constexpr int kLargestCluster = 16;

void check(cudaError_t status, const char* action) {
  if (status == cudaSuccess) return;
  (void)cudaGetLastError();  // Clears it, so that it is not blamed on someone's later call.
  throw std::runtime_error(std::string("dsa_kernels: ") + action +
                           " failed: " + cudaGetErrorString(status));
}

#if defined(DSA_PLATFORM_ROCM)
std::string architecture(const cudaDeviceProp& gpu) {
  const std::string name = gpu.gcnArchName;  // As in "gfx942:sramecc+:xnack-".
  return name.substr(0, name.find(':'));
}

bool runs_code_for(const Target& target, const cudaDeviceProp& gpu) {
  return target.name == architecture(gpu);
}

void describe_limits(DeviceInfo& info, const Target& target, const cudaDeviceProp&) {
  info.multiprocessor_shared_bytes = target.block_shared_bytes;
  info.topk_shared_bytes = target.topk_shared_bytes;
}
#else
std::string architecture(const cudaDeviceProp& gpu) {
  return "sm" + std::to_string(gpu.major * 10 + gpu.minor);
}

// NVIDIA's rule: code for X.y runs on X.z where z >= y, but not from or on a Tegra.
bool runs_code_for(const Target& target, const cudaDeviceProp& gpu) {
  const Target* own = find_target(architecture(gpu));
  if (own == &target) return true;
  const bool may_be_tegra = own ? own->is_tegra : gpu.integrated;
  const std::string name = target.name, family = "sm" + std::to_string(gpu.major);
  return !may_be_tegra && !target.is_tegra && name.substr(0, name.size() - 1) == family &&
         name.back() - '0' <= gpu.minor;
}

// A later GPU may have less shared memory than the target, as sm89 has less than sm80.
void describe_limits(DeviceInfo& info, const Target& target, const cudaDeviceProp& gpu) {
  const int block_bytes = static_cast<int>(gpu.sharedMemPerBlockOptin);
  // That allows for what the driver reserves for one block, but not for a second.
  info.multiprocessor_shared_bytes = block_bytes - static_cast<int>(gpu.reservedSharedMemPerBlock);
  info.topk_shared_bytes =
      target.topk_shared_bytes - std::max(target.block_shared_bytes - block_bytes, 0);
  info.has_dependent_launch = gpu.major >= 9;
}
#endif

// What the driver said of a device. Asking takes too long to repeat, even for a refusal.
struct KnownDevice {
  std::string architecture;
  DeviceInfo info = {};
  std::string why_unusable;  // Empty if this build has code for it.
};

const KnownDevice* describe_device(int index) {
  if constexpr (kPlatform == Platform::kCuda) require_recent_driver();
  cudaDeviceProp gpu;
  check(cudaGetDeviceProperties(&gpu, index), "reading the GPU's properties");
  // The table ascends, and the driver takes the latest code that a GPU runs.
  const Target *best = nullptr, *built = nullptr;
  for (const Target& target : kTargets) {
    if (!runs_code_for(target, gpu)) continue;
    best = &target;
    if (is_built(target)) built = &target;
  }

  auto* device = new KnownDevice;
  device->architecture = architecture(gpu);
  if (built) {
    DeviceInfo& info = device->info;
    info.index = index;
    info.architecture = device->architecture.c_str();
    info.target = built->name;
    info.multiprocessors = gpu.multiProcessorCount;
    info.max_cluster_blocks = built->uses_clusters && best->uses_clusters ? kLargestCluster : 1;
    info.fp8_products = built->fp8_products;
    describe_limits(info, *built, gpu);
    return device;
  }
  const std::string variable =
      kPlatform == Platform::kRocm ? "AMDGPU_TARGET" : "TORCH_CUDA_ARCH_LIST";
  const std::string remedy = best ? std::string("Install the +") + best->name +
                                        " wheel, or build one: " + variable + "=" + best->name +
                                        " pip install --no-deps --no-build-isolation ."
                                  : "No wheel supports that GPU; see docs/building.md.";
  device->why_unusable = "this wheel has code for " DSA_BUILT_TARGETS ", but " +
                         std::string(gpu.name) + " is " + device->architecture + ". " + remedy;
  return device;
}

// Function attributes belong to a device, and a grant only ever grows.
void grant_resources(KernelHandle& kernel, const LaunchShape& shape, int device) {
  if (shape.shared_bytes <= kDefaultSharedBytes && shape.cluster_blocks == 1) return;
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  int& granted = kernel.shared_bytes_granted[device];
  if (shape.shared_bytes <= granted) return;
  check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeMaxDynamicSharedMemorySize,
                             shape.shared_bytes),
        "reserving shared memory");
#if defined(DSA_PLATFORM_CUDA)
  if (query_device(device).max_cluster_blocks > 1) {
    check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributeNonPortableClusterSizeAllowed, 1),
          "allowing large clusters");
  }
  if (shape.leaves_room_for_next) {
    check(cudaFuncSetAttribute(kernel.entry, cudaFuncAttributePreferredSharedMemoryCarveout,
                               cudaSharedmemCarveoutMaxShared),
          "leaving room for the next kernel");
  }
#endif
  granted = shape.shared_bytes;
}

#if defined(DSA_PLATFORM_CUDA)
struct LaunchConfig : cudaLaunchConfig_t {
  cudaLaunchAttribute attributes[3] = {};

  LaunchConfig(const LaunchShape& shape, bool dependent, void* on_stream) : cudaLaunchConfig_t{} {
    gridDim = shape.grid;
    blockDim = shape.block;
    dynamicSmemBytes = shape.shared_bytes;
    stream = static_cast<cudaStream_t>(on_stream);
    attrs = attributes;
    if (dependent) {
      attributes[numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
      attributes[numAttrs++].val.programmaticStreamSerializationAllowed = 1;
    }
    if (shape.cluster_blocks > 1) {
      attributes[numAttrs].id = cudaLaunchAttributeClusterDimension;
      attributes[numAttrs++].val.clusterDim = {static_cast<unsigned>(shape.cluster_blocks), 1, 1};
    }
    if (shape.overtakes_other_streams) {
      attributes[numAttrs].id = cudaLaunchAttributePriority;
      check(cudaDeviceGetStreamPriorityRange(nullptr, &attributes[numAttrs++].val.priority),
            "asking for the highest priority");
    }
  }
};
#endif

}  // namespace

#if defined(DSA_PLATFORM_CUDA)
// It asks the driver itself, since the runtime would start CUDA, after which a server cannot fork.
void require_recent_driver() {
  static const int supported = [] {
    void* driver = dlopen("libcuda.so.1", RTLD_LAZY);
    int version = CUDART_VERSION;  // A machine with no driver has no GPU tensors to refuse.
    if (driver) reinterpret_cast<int (*)(int*)>(dlsym(driver, "cuDriverGetVersion"))(&version);
    return version;
  }();
  // Machine code runs under any driver of its CUDA's major version, but ours is compressed in a way
  // that drivers before CUDA 12.4's cannot read.
  constexpr int kMajor = CUDART_VERSION / 1000;
  constexpr int kOldest = std::max(kMajor * 1000, 12040);
  if (supported >= kOldest) return;
  const char* driver = kMajor == 12 ? "550" : kMajor == 13 ? "580" : "newer than 580";
  refuse("the NVIDIA driver is too old: it supports CUDA ", supported / 1000, ".",
         supported % 1000 / 10, ", but this wheel needs CUDA ", kMajor, ".", kOldest % 1000 / 10,
         ", whose first driver is ", driver, ". Update the driver",
         kMajor > 12 && supported >= 12040 ? ", or build the wheel with nvcc 12.8 or 12.9." : ".");
}
#else
int hip_major_version() { return HIP_VERSION_MAJOR; }
#endif

const DeviceInfo& query_device(int index) {
  static std::atomic<const KnownDevice*> known[KernelHandle::kMaxDevices];
  if (index < 0 || index >= KernelHandle::kMaxDevices) {
    refuse("the device index must be below ", KernelHandle::kMaxDevices, ", but is ", index);
  }
  // Threads that race here each store an equal description.
  if (!known[index].load()) known[index].store(describe_device(index));
  const KnownDevice& device = *known[index].load();
  if (!device.why_unusable.empty()) refuse(device.why_unusable);
  return device.info;
}

void* allocate_mapped_host_memory(size_t bytes) {
  void* memory = nullptr;
  // A capture forbids allocations, unless the thread says that its own do not bear on the graph.
#if defined(DSA_PLATFORM_ROCM)
  hipStreamCaptureMode mode = hipStreamCaptureModeRelaxed;
  check(hipThreadExchangeStreamCaptureMode(&mode), "relaxing the capture mode");
  const auto status = hipHostMalloc(
      &memory, bytes, hipHostMallocMapped | hipHostMallocPortable | hipHostMallocCoherent);
  check(hipThreadExchangeStreamCaptureMode(&mode), "restoring the capture mode");
#else
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  check(cudaThreadExchangeStreamCaptureMode(&mode), "relaxing the capture mode");
  const auto status = cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable);
  check(cudaThreadExchangeStreamCaptureMode(&mode), "restoring the capture mode");
#endif
  check(status, "allocating mapped host memory");
  return memory;
}

bool is_capturing(void* stream) {
  cudaStreamCaptureStatus status;
  check(cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status),
        "asking about a capture");
  return status != cudaStreamCaptureStatusNone;
}

void wait_for_stream(void* stream) {
  check(cudaStreamSynchronize(static_cast<cudaStream_t>(stream)), "waiting for the GPU");
}

void launch(KernelHandle& kernel, const LaunchShape& shape, const GpuContext& gpu,
            const void* params) {
  grant_resources(kernel, shape, gpu.device.index);
  void* arguments[] = {const_cast<void*>(params)};
#if defined(DSA_PLATFORM_CUDA)
  const LaunchConfig config(shape, gpu.device.has_dependent_launch, gpu.stream);
  check(cudaLaunchKernelExC(&config, kernel.entry, arguments), "launching a kernel");
#else
  check(cudaLaunchKernel(kernel.entry, shape.grid, shape.block, arguments, shape.shared_bytes,
                         static_cast<cudaStream_t>(gpu.stream)),
        "launching a kernel");
#endif
}

#if defined(DSA_PLATFORM_CUDA)
// A green context gives its streams a part of the device, so the answer belongs to the stream. It
// is not kept, as the address of a stream can pass to one of another context.
int resident_clusters(KernelHandle& kernel, const LaunchShape& shape, const GpuContext& gpu) {
  if (shape.cluster_blocks > gpu.device.max_cluster_blocks) return 0;
  grant_resources(kernel, shape, gpu.device.index);
  const LaunchConfig config(shape, false, gpu.stream);
  int clusters = 0;
  const cudaError_t status = cudaOccupancyMaxActiveClusters(&clusters, kernel.entry, &config);
  if (status == cudaErrorInvalidClusterSize) {
    (void)cudaGetLastError();
    return 0;
  }
  check(status, "asking how many clusters fit");
  return clusters;
}
#endif

}  // namespace dsa
