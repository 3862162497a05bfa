# The only compile and link rules. build_scripts/driver.py supplies:
#   DSA_PLATFORM   cuda, rocm, cpu, or emulator (the device source as plain C++, for tests)
#   DSA_TARGETS    names from the target table
#   DSA_TORCH_DIR  the installed torch package
#   DSA_PYTHON     the interpreter that has it
#   DSA_SANITIZE   whether host code is built with AddressSanitizer and UBSan
#   DSA_ROCM_ROOT, DSA_ROCM_DEVICE_LIBRARIES   for ROCm, whose clang is then the C++ compiler
cmake_minimum_required(VERSION 3.24)
project(dsa_kernels LANGUAGES CXX)

if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 11)
  message(FATAL_ERROR "dsa-kernels needs GCC 11 or later, for C++20. Install one and set CXX.")
endif()

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# torch has loaded its libraries before ours, so nothing needs a search path.
set(CMAKE_SKIP_RPATH ON)

set(generated ${PROJECT_BINARY_DIR}/generated)
execute_process(
  COMMAND ${DSA_PYTHON} -m build_scripts.generate ${generated} ${DSA_PLATFORM} ${DSA_TARGETS}
  WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
  COMMAND_ERROR_IS_FATAL ANY)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS
             build_scripts/generate.py build_scripts/manifest.py)
# The lists of sources, and DSA_FLAGS_<path> with each device source's targets.
include(${generated}/manifest.cmake)

string(TOUPPER ${DSA_PLATFORM} platform_macro)
add_compile_definitions(DSA_PLATFORM_${platform_macro}=1 TORCH_TARGET_VERSION=0x020A000000000000)
include_directories(csrc ${generated})
include_directories(SYSTEM ${DSA_TORCH_DIR}/include)
# Backends agree bit for bit only if no compiler fuses a multiply and an add on its own.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-Wno-unknown-pragmas;-Wno-psabi;-ffp-contract=off>"
  "$<$<COMPILE_LANGUAGE:CXX>:-fno-strict-aliasing>"
  "$<$<COMPILE_LANGUAGE:CUDA>:--fmad=false;--expt-relaxed-constexpr;-lineinfo>")

if(DSA_SANITIZE)
  set(sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_compile_options("$<$<COMPILE_LANGUAGE:CXX>:${sanitizers};-O1;-g1;-fno-omit-frame-pointer>")
  add_link_options(${sanitizers})
endif()

set(cpu_backend ${DSA_HOST_SOURCES})
list(FILTER cpu_backend INCLUDE REGEX "/cpu\\.cc$")
if(DSA_SANITIZE)
  # At -O1 its sums stay in memory, where every access is checked.
  set_source_files_properties(${cpu_backend} PROPERTIES COMPILE_OPTIONS -O2)
endif()
if(DSA_PLATFORM STREQUAL "emulator")
  # Its ops never reach the CPU backend, and the linker drops the functions that would call that.
  list(REMOVE_ITEM DSA_HOST_SOURCES ${cpu_backend})
  add_compile_options(-ffunction-sections)
  add_link_options(LINKER:--gc-sections)
endif()

add_library(host_code OBJECT ${DSA_HOST_SOURCES})
target_link_directories(host_code PUBLIC ${DSA_TORCH_DIR}/lib)
target_link_libraries(host_code PUBLIC torch_cpu ${CMAKE_DL_LIBS})

if(DSA_PLATFORM STREQUAL "emulator")
  set_source_files_properties(${DSA_DEVICE_SOURCES} PROPERTIES LANGUAGE CXX COMPILE_OPTIONS -O1)
  foreach(lanes 32 64)
    add_library(emulator_${lanes} MODULE ${DSA_DEVICE_SOURCES} ${DSA_EMULATOR_SOURCES})
    target_compile_definitions(emulator_${lanes} PRIVATE DSA_EMULATOR_LANES=${lanes})
    target_link_libraries(emulator_${lanes} PRIVATE host_code)
  endforeach()
  return()
endif()

add_library(common_ops MODULE)
target_link_libraries(common_ops PRIVATE host_code)
if(NOT DSA_PLATFORM STREQUAL "rocm" AND NOT DSA_SANITIZE)
  target_link_options(common_ops PRIVATE LINKER:--no-undefined)  # Or only an import would fail.
endif()
install(TARGETS common_ops LIBRARY DESTINATION dsa_kernels)

if(DSA_PLATFORM STREQUAL "cuda")
  set(CMAKE_CUDA_ARCHITECTURES OFF)  # Each source has its own.
  set(CMAKE_CUDA_HOST_COMPILER ${CMAKE_CXX_COMPILER})
  enable_language(CUDA)
  if(CMAKE_CUDA_COMPILER_VERSION VERSION_LESS 12.8)
    message(FATAL_ERROR "dsa-kernels needs nvcc 12.8 or later, for PTX 8.6. Point CUDA_HOME at one.")
  endif()
  target_sources(common_ops PRIVATE ${DSA_DEVICE_SOURCES})
  foreach(source ${DSA_DEVICE_SOURCES})
    set_property(SOURCE ${source} PROPERTY COMPILE_OPTIONS ${DSA_FLAGS_${source}})
  endforeach()
  # With the runtime linked statically the wheel needs no libcudart and loads under any torch.
  set_target_properties(common_ops PROPERTIES
    CUDA_ARCHITECTURES OFF
    CUDA_RUNTIME_LIBRARY Static
    CUDA_VISIBILITY_PRESET hidden)
  # Before 3.25.2, CMake takes CUDA_STANDARD 20 without giving it to nvcc.
  target_compile_options(common_ops PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:-std=c++20;--threads=0>")
  # Uncompressed, the code objects and their line tables take 10 MB for each target. Reading them
  # takes CUDA 12.4's driver, which platform/runtime.cu asks for.
  target_compile_options(common_ops PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--compress-mode=size>")
  # A kernel that is launched but not instantiated gets only a warning, and is missing at run time.
  target_compile_options(common_ops PRIVATE "$<$<COMPILE_LANGUAGE:CUDA>:--diag-error=20280>")
  target_link_options(common_ops PRIVATE LINKER:--exclude-libs,ALL)
endif()

if(DSA_PLATFORM STREQUAL "rocm")
  set(hipified ${PROJECT_BINARY_DIR}/hipified)
  list(TRANSFORM DSA_DEVICE_SOURCES REPLACE "^(.+)\\.cu$" "${hipified}/\\1.hip"
       OUTPUT_VARIABLE hip_sources)
  add_custom_command(
    OUTPUT ${hip_sources}
    COMMAND ${DSA_PYTHON} build_scripts/hipify_sources.py ${hipified} ${DSA_DEVICE_SOURCES}
    DEPENDS ${DSA_DEVICE_SOURCES} build_scripts/hipify_sources.py
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
    VERBATIM)

  # CMake's HIP language would link a HIP runtime. Compiled as C++, the library leaves HIP's
  # symbols undefined, and the loader binds them to the runtime that torch uses.
  set(hip_options -xhip --rocm-path=${DSA_ROCM_ROOT} -isystem${DSA_ROCM_ROOT}/include
      -mcode-object-version=5 --no-offload-compress)
  # A comparison's result takes two scalar registers, so lifting them out of loops spills those.
  list(APPEND hip_options -Xarch_device -mllvm=-disable-machine-licm)
  if(DSA_ROCM_DEVICE_LIBRARIES)
    list(APPEND hip_options --rocm-device-lib-path=${DSA_ROCM_DEVICE_LIBRARIES})
  endif()
  foreach(source translated IN ZIP_LISTS DSA_DEVICE_SOURCES hip_sources)
    set_source_files_properties(${translated} PROPERTIES
      LANGUAGE CXX
      COMPILE_OPTIONS "${hip_options};${DSA_FLAGS_${source}}")
  endforeach()
  # As sources of common_ops, they would be translated only once all the host code is compiled.
  add_library(device_code OBJECT ${hip_sources})
  target_link_libraries(common_ops PRIVATE device_code)
  # The loader must know this library by its name, since it cannot be opened without a runtime.
  set_target_properties(common_ops PROPERTIES OUTPUT_NAME common_ops_rocm)
endif()
