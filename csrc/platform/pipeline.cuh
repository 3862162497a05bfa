// What a block needs so that some of its warps fill shared memory while others read it. NVIDIA's
// header and the emulator's have the same names. AMD has none.
//
//   sync_some_threads      a barrier for whole warps, named by a number. __syncthreads() has 0
//   open_barrier           makes a TransactionBarrier whose phases each take so many arrivals
//   arrive_at, wait_at     what a thread did before it arrived is seen by one that has waited for
//                          the parity of that phase
//   give_up_registers<n>,  each thread of four warps, which must all call it, then has n. Taking
//   take_registers<n>      waits until others have given up enough. Only sm90a does either
//   copy_vector_async      16 bytes from global to shared memory, there after
//                          wait_for_async_copies()
//
// From sm90 on, the copy engine does the same for any multiple of 16 bytes:
//
//   copy_bytes             counts them at a barrier once they are there. expect_bytes() arrives
//   hand_over_to_copies    orders the accesses to shared memory that this thread has seen before
//                          the engine's later ones
#pragma once

#include "platform/device.cuh"

#if defined(DSA_PLATFORM_EMULATOR)
#include "platform/emulator/pipeline.h"
#else
#include "platform/nvidia/pipeline.cuh"
#endif
