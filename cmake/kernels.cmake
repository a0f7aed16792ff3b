# The backends that are written in C (CPU and reference), and their self-test. They depend only on libc.
sources_of(kernel_sources backends image/resize)
list(FILTER kernel_sources EXCLUDE REGEX "/src/backends/cuda/")
add_library(onepass_kernels STATIC ${kernel_sources})
target_link_libraries(onepass_kernels PUBLIC onepass_base)

# Only the files below are compiled with wider instructions. cpu/isa.c calls them only on a CPU that has those.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_property(SOURCE src/backends/cpu/isa/avx2.c PROPERTY COMPILE_OPTIONS -mavx2 -mfma -mf16c)
    set_property(SOURCE src/image/resize/avx2.c PROPERTY COMPILE_OPTIONS -mavx2)
    set(avx512 -mavx512f -mavx512bw -mfma -mf16c)
    set_property(SOURCE src/backends/cpu/isa/avx512.c tests/kernels/emulated_amx.c PROPERTY COMPILE_OPTIONS ${avx512})
    set_property(SOURCE src/backends/cpu/isa/vnni.c PROPERTY COMPILE_OPTIONS ${avx512} -mavx512vnni)
    set_property(SOURCE src/backends/cpu/isa/amx.c PROPERTY COMPILE_OPTIONS ${avx512} -mamx-tile -mamx-int8)
elseif(CMAKE_C_COMPILER_ID STREQUAL "GNU")
    # GCC's scheduling before register allocation would hoist the microkernel's loads, and spill its accumulators.
    set_property(SOURCE src/backends/cpu/isa/neon.c PROPERTY COMPILE_OPTIONS -fno-schedule-insns)
endif()

# The sanitizer checks turned off here more than double the kernels' build and run time. Bounds are still checked.
if(ONEPASS_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    file(GLOB isa_sources src/backends/cpu/isa/*.c tests/kernels/emulated_amx.c)
    set_property(SOURCE ${isa_sources} APPEND PROPERTY COMPILE_OPTIONS
        -fno-sanitize-address-use-after-scope -fno-sanitize=pointer-overflow,null,alignment,object-size)
endif()

if(ONEPASS_TESTS OR ONEPASS_KERNELS_ONLY)
    enable_testing()
    add_executable(check_kernels tests/kernels/check_kernels.c)
    target_link_libraries(check_kernels PRIVATE onepass_kernels)
    set_target_properties(check_kernels PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
    add_test(NAME check_kernels COMMAND check_kernels)
endif()

# bench/cpu.py builds cpu_peak when it needs it.
add_executable(cpu_peak EXCLUDE_FROM_ALL bench/cpu_peak.c)
target_link_libraries(cpu_peak PRIVATE onepass_kernels)
set_target_properties(cpu_peak PROPERTIES RUNTIME_OUTPUT_DIRECTORY bench)
