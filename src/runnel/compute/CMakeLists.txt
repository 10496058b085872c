find_package(hwy REQUIRED)

runnel_layer(compute hwy::hwy)
# The kernels are tuned for these targets alone, and each Highway brings others that it would prefer. SVE is not among
# them since tiles need a vector length that is known when they are compiled. The second makes scalar code the fallback.
target_compile_definitions(runnel_compute
  PUBLIC "HWY_DISABLED_TARGETS=(~(HWY_SCALAR|HWY_SSE4|HWY_AVX2|HWY_AVX3|HWY_NEON))" HWY_BROKEN_EMU128=1)

# These fill the vector registers by hand. The vectorizer would take some for addresses, and spill sums in their place.
# A precompiled header would bring back the options that it was made with.
set_source_files_properties(product/kernels.cc product/word_kernels.cc window/depthwise.cc window/winograd_kernels.cc
  PROPERTIES COMPILE_OPTIONS "-fno-tree-vectorize;-fno-tree-slp-vectorize" SKIP_PRECOMPILE_HEADERS ON)
# A Schur sweep moves on by one column, so a vector of two would be loaded from two stores, which stalls.
set_source_files_properties(dense/schur.cc PROPERTIES COMPILE_OPTIONS -fno-tree-slp-vectorize SKIP_PRECOMPILE_HEADERS ON)
# Resized images are often cut to integers, which shows their last bits.
set_source_files_properties(resampling.cc PROPERTIES COMPILE_OPTIONS -ffp-contract=off SKIP_PRECOMPILE_HEADERS ON)
# Choices between floats become vectors only if comparing them need not trap.
set_source_files_properties(map/run_loops.cc PROPERTIES SKIP_PRECOMPILE_HEADERS ON
  COMPILE_OPTIONS -fno-trapping-math)
# Fusing ops must not change how they round, and a number times its conjugate must be real.
set_source_files_properties(map/chain_loop.cc map/complex_loops.cc
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off SKIP_PRECOMPILE_HEADERS ON)
# On x86, GCC leaves independent chains of operations one after another unless it is asked to interleave them.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
  set_source_files_properties(map/vector_loops.cc softmax.cc
    PROPERTIES COMPILE_OPTIONS "-fschedule-insns;-fsched-pressure" SKIP_PRECOMPILE_HEADERS ON)
endif()
# For Arm64, GCC 12 never finishes removing dead instructions from the complex products.
if(CMAKE_CXX_COMPILER_ID STREQUAL GNU AND CMAKE_SYSTEM_PROCESSOR STREQUAL aarch64)
  set_source_files_properties(fft/kernels.cc PROPERTIES COMPILE_OPTIONS -fno-dce SKIP_PRECOMPILE_HEADERS ON)
endif()
