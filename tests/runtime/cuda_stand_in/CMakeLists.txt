# A stand-in for NVIDIA's driver and for NVRTC, which runs generated code on the host. With this folder of the build on
# LD_LIBRARY_PATH, the product takes it for a GPU.
add_library(kernwright_stand_in_driver SHARED driver.cpp streams.cpp threads.cpp instructions.cpp
  bulk_copies.cpp)
set_target_properties(kernwright_stand_in_driver PROPERTIES OUTPUT_NAME cuda SOVERSION 1)
foreach(release 12 13)
  add_library(kernwright_stand_in_nvrtc${release} MODULE nvrtc.cpp)
  set_target_properties(kernwright_stand_in_nvrtc${release} PROPERTIES OUTPUT_NAME nvrtc SUFFIX .so.${release})
  target_link_options(kernwright_stand_in_nvrtc${release} PRIVATE LINKER:-soname,libnvrtc.so.${release})
  target_compile_definitions(kernwright_stand_in_nvrtc${release} PRIVATE KERNWRIGHT_RELEASE=${release}
    KERNWRIGHT_HOST_COMPILER="${CMAKE_CXX_COMPILER}" KERNWRIGHT_STAND_IN_HEADERS="${CMAKE_CURRENT_SOURCE_DIR}"
    KERNWRIGHT_STAND_IN_DRIVER="$<TARGET_FILE:kernwright_stand_in_driver>")
endforeach()
foreach(library kernwright_stand_in_driver kernwright_stand_in_nvrtc12 kernwright_stand_in_nvrtc13)
  target_include_directories(${library} PRIVATE ${PROJECT_SOURCE_DIR}/src)
  # Sanitizers cannot follow its changes of stack.
  target_compile_options(${library} PRIVATE -O2 -fno-sanitize=all)
  target_link_options(${library} PRIVATE -fno-sanitize=all)
endforeach()

add_library(kernwright_cuda_api_check OBJECT api_check.cpp)
target_include_directories(kernwright_cuda_api_check PRIVATE ${PROJECT_SOURCE_DIR}/src)
find_path(KERNWRIGHT_CUDA_HEADERS nvrtc.h PATHS /usr/local/cuda/include)
if(KERNWRIGHT_CUDA_HEADERS)
  target_include_directories(kernwright_cuda_api_check SYSTEM PRIVATE ${KERNWRIGHT_CUDA_HEADERS})
endif()
