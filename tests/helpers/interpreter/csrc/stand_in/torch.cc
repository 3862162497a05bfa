// Replaces the functions of torch's stable C interface that tell a GPU's tensor from a CPU's.
#include <dlfcn.h>

#include "host.h"

namespace {

constexpr int32_t kCpu = 0, kGpu = 1;  // c10::DeviceType

template <class... Arguments>
int call_torch(const char* name, Arguments... arguments) {
  return reinterpret_cast<int (*)(Arguments...)>(dlsym(host.torch_cpu, name))(arguments...);
}

// From a tensor's first element to the end of its last.
size_t extent(void* tensor) {
  int64_t dimensions, *sizes, *strides, last = 0;
  int32_t type;
  call_torch("aoti_torch_get_dim", tensor, &dimensions);
  call_torch("aoti_torch_get_sizes", tensor, &sizes);
  call_torch("aoti_torch_get_strides", tensor, &strides);
  call_torch("aoti_torch_get_dtype", tensor, &type);
  for (int d = 0; d < dimensions; ++d) {
    if (sizes[d] == 0) return 0;
    last += (sizes[d] - 1) * strides[d];
  }
  return (last + 1) * call_torch("aoti_torch_dtype_element_size", type);
}

// Kernels may touch exactly the tensors whose addresses the op asked for.
int hand_out(const char* name, void* tensor, void** data, bool is_writable) {
  const int error = call_torch(name, tensor, data);
  if (error || !host.is_gpu) return error;
  const auto begin = reinterpret_cast<uint64_t>(*data);
  host.hand_out(begin, begin + extent(tensor), is_writable);
  // A graph's pool keeps its memory for the replays, and so does a handle that is never deleted.
  void* kept;
  return host.is_capturing ? call_torch("aoti_torch_new_tensor_handle", tensor, &kept) : 0;
}

}  // namespace

extern "C" {

int aoti_torch_get_current_device_index(int32_t* index) { return *index = 0, 0; }
int aoti_torch_get_current_cuda_stream(int, void** stream) { return *stream = nullptr, 0; }
int aoti_torch_create_device_guard(int, void** guard) { return *guard = &host, 0; }
// An op holds its device until its last launch.
int aoti_torch_delete_device_guard(void*) { return host.end_op(), 0; }

int aoti_torch_get_device_type(void* tensor, int32_t* type) {
  const int error = call_torch(__func__, tensor, type);
  if (host.is_gpu) *type = kGpu;
  return error;
}
int aoti_torch_get_device_index(void* tensor, int32_t* index) {
  const int error = call_torch(__func__, tensor, index);
  if (host.is_gpu) *index = 0;
  return error;
}

// New memory is on the CPU, and full of garbage.
int aoti_torch_empty_strided(int64_t dimensions, const int64_t* sizes, const int64_t* strides,
                             int32_t type, int32_t, int32_t, void** tensor) {
  if (const int error = call_torch(__func__, dimensions, sizes, strides, type, kCpu, -1, tensor))
    return error;
  char* data;
  call_torch("torch_get_mutable_data_ptr", *tensor, &data);
  for (size_t k = extent(*tensor); k-- > 0;) data[k] = k * 131 + 7;
  return 0;
}

int torch_get_const_data_ptr(void* tensor, void** data) {
  return hand_out(__func__, tensor, data, false);
}
int torch_get_mutable_data_ptr(void* tensor, void** data) {
  return hand_out(__func__, tensor, data, true);
}
int aoti_torch_get_data_ptr(void* tensor, void** data) {
  return hand_out(__func__, tensor, data, true);
}

}  // extern "C"
