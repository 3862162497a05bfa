// As much of libamdhip64 as the library needs to load and to ask about three GPUs.
// Each copy is compiled with its own COPY_NAME, which it puts in the names of its GPUs.
#include <hip/hip_runtime_api.h>

#include <cstdio>

hipError_t hipGetDeviceProperties(hipDeviceProp_t* properties, int index) {
  const char* architectures[] = {"gfx942", "gfx950", "gfx90a"};
  *properties = {};
  std::sprintf(properties->name, "GPU %d of %s", index, COPY_NAME);
  std::sprintf(properties->gcnArchName, "%s:sramecc+:xnack-", architectures[index]);
  return hipSuccess;
}
