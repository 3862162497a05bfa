// platform/runtime.cuh on a real GPU. Written against CUDA's runtime; hipify makes it HIP's.
#include <atomic>
#include <map>
#include <mutex>
#include <stdexcept>
#include <string>
#include <tuple>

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

const Target& built_target(const cudaDeviceProp& properties) {
  const std::string name = architecture(properties);
  const Target* target = find_target(name);
  if (target && is_built(*target)) return *target;

  const std::string variable =
      kPlatform == Platform::kRocm ? "AMDGPU_TARGET" : "TORCH_CUDA_ARCH_LIST";
  const std::string remedy = target ? "Install the +" + name + " wheel, or build one: " + variable +
                                          "=" + name + " pip install --no-build-isolation ."
                                    : "No wheel supports that GPU; see docs/building.md.";
  throw std::runtime_error("dsa_kernels: this wheel has code for " DSA_BUILT_TARGETS ", but " +
                           std::string(properties.name) + " is " + name + ". " + remedy);
}

DeviceInfo describe_device(int index) {
  cudaDeviceProp properties;
  check(cudaGetDeviceProperties(&properties, index), "reading the GPU's properties");
  const Target& target = built_target(properties);
  return {.index = index,
          .multiprocessors = properties.multiProcessorCount,
          .topk_shared_bytes = target.topk_shared_bytes,
          .max_cluster_blocks = target.has_clusters ? kLargestCluster : 1,
          // Both arrived with sm90.
          .has_dependent_launch = target.has_clusters};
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

const DeviceInfo& query_device(int index) {
  static std::atomic<const DeviceInfo*> known[KernelHandle::kMaxDevices];
  if (index < 0 || index >= KernelHandle::kMaxDevices) {
    throw std::runtime_error("dsa_kernels: device index " + std::to_string(index) +
                             " is past the limit of " + std::to_string(KernelHandle::kMaxDevices));
  }
  // Threads that race here each store an equal description.
  if (!known[index].load()) known[index].store(new DeviceInfo(describe_device(index)));
  return *known[index].load();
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
int resident_clusters(KernelHandle& kernel, const LaunchShape& shape, const DeviceInfo& device) {
  if (shape.cluster_blocks > device.max_cluster_blocks) return 0;
  static std::mutex mutex;
  static std::map<std::tuple<const void*, int, int, int>, int> answers;
  const std::lock_guard lock(mutex);
  const std::tuple question(kernel.entry, device.index, shape.cluster_blocks, shape.shared_bytes);
  if (const auto found = answers.find(question); found != answers.end()) return found->second;

  grant_resources(kernel, shape, device.index);
  const LaunchConfig config(shape, false, nullptr);
  int clusters = 0;
  const cudaError_t status = cudaOccupancyMaxActiveClusters(&clusters, kernel.entry, &config);
  if (status == cudaErrorInvalidClusterSize) {
    (void)cudaGetLastError();
  } else {
    check(status, "asking how many clusters fit");
  }
  return answers[question] = clusters;
}
#endif

}  // namespace dsa
