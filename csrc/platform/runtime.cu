// platform/runtime.cuh on a real GPU. Written against CUDA's runtime; hipify makes it HIP's.
#include <dlfcn.h>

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

std::string architecture(const cudaDeviceProp& properties) {
#if defined(DSA_PLATFORM_ROCM)
  const std::string name = properties.gcnArchName;  // As in "gfx942:sramecc+:xnack-".
  return name.substr(0, name.find(':'));
#else
  return "sm" + std::to_string(properties.major * 10 + properties.minor);
#endif
}

// What the driver said of a device. Asking takes too long to repeat, even for a refusal.
struct KnownDevice {
  DeviceInfo info;
  std::string why_unusable;  // Empty if this build has code for it.
};

KnownDevice describe_device(int index) {
  if constexpr (kPlatform == Platform::kCuda) require_recent_driver();
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  const std::string name = architecture(properties);
  const Target* target = find_target(name);
  if (target && is_built(*target)) {
    return {{.index = index,
             .target = target->name,
             .multiprocessors = properties.multiProcessorCount,
             // An NVIDIA block takes a KiB more than it asks for.
             .multiprocessor_shared_bytes =
                 target->block_shared_bytes - (kPlatform == Platform::kCuda ? 1024 : 0),
             .topk_shared_bytes = target->topk_shared_bytes,
             .max_cluster_blocks = target->has_clusters ? kLargestCluster : 1,
             // Both arrived with sm90.
             .has_dependent_launch = target->has_clusters},
            ""};
  }
  const std::string variable =
      kPlatform == Platform::kRocm ? "AMDGPU_TARGET" : "TORCH_CUDA_ARCH_LIST";
  const std::string remedy = target ? "Install the +" + name + " wheel, or build one: " + variable +
                                          "=" + name + " pip install --no-build-isolation ."
                                    : "No wheel supports that GPU; see docs/building.md.";
  return {{},
          "this wheel has code for " DSA_BUILT_TARGETS ", but " + std::string(properties.name) +
              " is " + name + ". " + remedy};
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
  cudaLaunchAttribute attributes[2] = {};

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
  // Machine code runs under any driver of its CUDA's major version.
  constexpr int kMajor = CUDART_VERSION / 1000;
  if (supported / 1000 >= kMajor) return;
  const char* needed = kMajor == 12 ? "525" : kMajor == 13 ? "580" : "newer than 580";
  refuse("the NVIDIA driver is too old: it supports CUDA ", supported / 1000, ".",
         supported % 1000 / 10, ", but this wheel was built with CUDA ", kMajor,
         ", whose first driver is ", needed,
         ". Update the driver, or build the wheel with an nvcc that it supports.");
}
#endif

const DeviceInfo& query_device(int index) {
  static std::atomic<const KnownDevice*> known[KernelHandle::kMaxDevices];
  if (index < 0 || index >= KernelHandle::kMaxDevices) {
    refuse("the device index must be below ", KernelHandle::kMaxDevices, ", but is ", index);
  }
  // Threads that race here each store an equal description.
  if (!known[index].load()) known[index].store(new KnownDevice(describe_device(index)));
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
