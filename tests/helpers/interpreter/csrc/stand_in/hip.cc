// The HIP runtime, for one GPU with one stream. A capture is in the global mode, as torch's is.
#include <cstdio>
#include <cstring>
#include <map>
#include <utility>

#include "host.h"

Host host;

namespace {

std::map<const void*, const char*> kernel_names;
thread_local hipStreamCaptureMode capture_mode = hipStreamCaptureModeGlobal;

struct {
  dim3 grid, block;
  size_t lds;
} pushed;

}  // namespace

extern "C" {

void* __hipRegisterFatBinary(void* wrapper) { return wrapper; }
void __hipUnregisterFatBinary(void*) {}
void __hipRegisterVar() {}
void __hipRegisterFunction(void*, const void* handle, char*, const char* name) {
  kernel_names[handle] = name;
}

hipError_t __hipPushCallConfiguration(dim3 grid, dim3 block, size_t lds, hipStream_t) {
  pushed = {grid, block, lds};
  return hipSuccess;
}
hipError_t __hipPopCallConfiguration(dim3* grid, dim3* block, size_t* lds, hipStream_t* stream) {
  *grid = pushed.grid, *block = pushed.block, *lds = pushed.lds, *stream = nullptr;
  return hipSuccess;
}
hipError_t hipLaunchKernel(const void* handle, dim3 grid, dim3 block, void** arguments, size_t lds,
                           hipStream_t) {
  const bool has_run = host.launch(kernel_names.at(handle), &grid, &block, arguments, lds);
  return has_run ? hipSuccess : hipErrorLaunchFailure;
}
hipError_t hipFuncSetAttribute(const void*, hipFuncAttribute, int value) {
  return value <= host.lds_bytes ? hipSuccess : hipErrorInvalidValue;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int) {
  *properties = {};
  strcpy(properties->name, "the interpreter");
  sprintf(properties->gcnArchName, "%s:sramecc+:xnack-", host.target);
  properties->multiProcessorCount = host.cus;
  properties->warpSize = 64;
  properties->maxThreadsPerBlock = 1024;
  properties->maxThreadsPerMultiProcessor = 2048;
  properties->sharedMemPerBlock = properties->maxSharedMemoryPerMultiProcessor = host.lds_bytes;
  return hipSuccess;
}

hipError_t hipThreadExchangeStreamCaptureMode(hipStreamCaptureMode* mode) {
  std::swap(*mode, capture_mode);
  return hipSuccess;
}
hipError_t hipStreamIsCapturing(hipStream_t, hipStreamCaptureStatus* status) {
  *status = host.is_capturing ? hipStreamCaptureStatusActive : hipStreamCaptureStatusNone;
  return hipSuccess;
}
hipError_t hipStreamSynchronize(hipStream_t) {
  return host.is_capturing ? hipErrorStreamCaptureUnsupported : hipSuccess;
}

// Memory that is not coherent would show the host a kernel's write only after a wait.
hipError_t hipHostMalloc(void** memory, size_t bytes, unsigned flags) {
  if (host.is_capturing && capture_mode != hipStreamCaptureModeRelaxed) {
    return hipErrorStreamCaptureUnsupported;
  }
  if (!(flags & hipHostMallocMapped) || !(flags & hipHostMallocCoherent))
    return hipErrorInvalidValue;
  *memory = host.allocate_mapped(bytes);
  return hipSuccess;
}

hipError_t hipGetLastError() { return hipSuccess; }
const char* hipGetErrorString(hipError_t error) {
  return error == hipErrorStreamCaptureUnsupported ? "not permitted during a capture"
                                                   : "the interpreter refused it";
}

}  // extern "C"
