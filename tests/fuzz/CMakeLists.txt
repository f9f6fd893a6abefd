add_library(kernwright_random_kernels STATIC random_kernel.cpp random_tiles.cpp random_indexing.cpp
  random_addressing.cpp random_loops.cpp memory.cpp differential.cpp)
compile_in_batches(kernwright_random_kernels)
target_include_directories(kernwright_random_kernels PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_link_libraries(kernwright_random_kernels PUBLIC kernwright_internals)

add_executable(kernwright_fuzz main.cpp shrink.cpp through_triton.cpp)
target_compile_definitions(kernwright_fuzz PRIVATE KERNWRIGHT_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
target_link_libraries(kernwright_fuzz PRIVATE kernwright_random_kernels)
