#include "kernels/attention/attention.h"

#include "platform/implementation.h"

namespace dsa::attention {

void run_gpu(const Params& params, GpuContext& gpu) {
  choose("sparse attention", gpu.device,
         {DSA_IMPLEMENTATION(attention, portable, portable::attend)})(params, gpu);
}

}  // namespace dsa::attention
