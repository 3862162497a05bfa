// The names of platform/pipeline.cuh on NVIDIA GPUs.
#pragma once

namespace dsa {

template <int kThreads>
DSA_DEVICE void sync_some_threads(int barrier) {
  asm volatile("bar.sync %0, %1;" ::"r"(barrier), "n"(kThreads) : "memory");
}

// Ahead of a block-wide barrier.
DSA_DEVICE void open_barrier(TransactionBarrier& barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(&barrier)),
               "r"(arrivals)
               : "memory");
#if __CUDA_ARCH__ >= 900
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
#endif
}

DSA_DEVICE void arrive_at(TransactionBarrier& barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(&barrier))
               : "memory");
}

// Before sm90 the hardware does not suspend a thread that waits.
DSA_DEVICE void wait_at(TransactionBarrier& barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done;\n"
#if __CUDA_ARCH__ >= 900
      "again: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
#else
      "again: mbarrier.test_wait.parity.shared::cta.b64 done, [%0], %1;\n"
      "@!done nanosleep.u32 32;\n"
#endif
      "@!done bra again; }" ::"r"(shared_address(&barrier)),
      "r"(parity)
      : "memory");
}

template <int kRegisters>
DSA_DEVICE void give_up_registers() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}

template <int kRegisters>
DSA_DEVICE void take_registers() {
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kRegisters));
#endif
}

DSA_DEVICE void copy_vector_async(void* shared, const void* global) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(shared)),
               "l"(global)
               : "memory");
}

DSA_DEVICE void copy_bytes(void* shared, const void* global, int bytes,
                           TransactionBarrier& barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(shared_address(shared)),
      "l"(global), "r"(bytes), "r"(shared_address(&barrier))
      : "memory");
}

DSA_DEVICE void hand_over_to_copies() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace dsa
