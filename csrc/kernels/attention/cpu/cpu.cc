// Sparse attention on the CPU: torch's threads divide the panels of all rows among them.
#include <memory>

#include "kernels/attention/cpu/panel.h"

namespace dsa::attention {

void run_cpu(const Params& call, const CpuContext& cpu) {
  const int row_panels = ceil_div(call.heads, kPanelHeads);
  cpu.parallel_for(int64_t{call.rows} * row_panels, 1, [&](int64_t begin, int64_t end) {
    run_vectorised([&]<Isa kIsa>() __attribute__((always_inline)) {
      const std::unique_ptr<Panel<kIsa>> panel(new Panel<kIsa>);
      for (int64_t i = begin; i < end; ++i) {
        panel->attend(call, i / row_panels, i % row_panels * kPanelHeads);
      }
    });
  });
}

}  // namespace dsa::attention
