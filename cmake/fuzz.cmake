# One libFuzzer program for each tests/fuzz/fuzz_*.c. tests/fuzz/run builds and runs them.
file(GLOB fuzz_targets CONFIGURE_DEPENDS tests/fuzz/fuzz_*.c)
foreach(source ${fuzz_targets})
    get_filename_component(name ${source} NAME_WE)
    if(ONEPASS_SANITIZE MATCHES fuzzer-no-link)
        add_executable(${name} ${source})
        target_link_options(${name} PRIVATE -fsanitize=fuzzer)
        set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY tests)
    else() # any other build only checks that it compiles
        add_library(${name} OBJECT ${source})
    endif()
    target_link_libraries(${name} PRIVATE onepass_dataset onepass_http)
endforeach()

# No target runs a kernel, and they are the slowest files to compile.
if(ONEPASS_SANITIZE MATCHES fuzzer-no-link)
    target_compile_options(onepass_kernels PRIVATE -O0 -fno-sanitize=all)
endif()
