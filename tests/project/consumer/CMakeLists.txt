# A user's project. scripts/check-install builds it outside the checkout, in both ways.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

if(KERNWRIGHT_URL)
  include(FetchContent)
  FetchContent_Declare(kernwright GIT_REPOSITORY ${KERNWRIGHT_URL} GIT_TAG main)
  FetchContent_MakeAvailable(kernwright)
else()
  find_package(kernwright 0.1 REQUIRED)
endif()

add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE kernwright::kernwright kernwright::pypto)

add_executable(compiler_only compiler_only.cpp)
target_link_libraries(compiler_only PRIVATE kernwright::compiler)
