file(GLOB_RECURSE library_sources CONFIGURE_DEPENDS *.cpp *.h)
list(FILTER library_sources EXCLUDE REGEX "/src/cli/[^/]*$")
set(cpu_sources ${library_sources})
list(FILTER cpu_sources INCLUDE REGEX "/src/backend/cpu/[^/]*$")
list(FILTER cpu_sources EXCLUDE REGEX "/absent[.]cpp$")
if(KERNWRIGHT_CPU)
  list(FILTER library_sources EXCLUDE REGEX "/src/backend/cpu/absent[.]cpp$")
else()
  list(REMOVE_ITEM library_sources ${cpu_sources})
endif()
file(GLOB cli_sources CONFIGURE_DEPENDS cli/*.cpp)

set(build_id ${CMAKE_CURRENT_BINARY_DIR}/generated/build_id.h)
add_custom_target(kernwright_build_id
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${build_id}
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  BYPRODUCTS ${build_id}
  COMMENT "Identifying the compiler's build")

include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)
embed(default_grid.h kDefaultGrid perfdb/grid/default.yaml)
embed(shipped_runtime.h kShippedRuntime
  runtime/abi.h target/grid.h target/cpu_features.h target/tile_permission.h runtime/cpu_quota.h runtime/float_mode.h
  runtime/threads.h runtime/threads.cpp runtime/shipped.cpp)
embed_cuda_prelude()

add_library(kernwright STATIC ${library_sources})
add_library(kernwright::kernwright ALIAS kernwright)
add_dependencies(kernwright kernwright_build_id)
target_compile_features(kernwright PUBLIC cxx_std_20)
target_include_directories(kernwright
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${CMAKE_CURRENT_BINARY_DIR}/generated)
target_link_libraries(kernwright
  PRIVATE OpenMP::OpenMP_CXX fmt::fmt $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>
          $<BUILD_INTERFACE:Eigen3::Eigen> SQLite::SQLite3 ${KERNWRIGHT_CSV_LIBRARY} ${KERNWRIGHT_YAML_LIBRARY}
          ${KERNWRIGHT_CPUINFO_LIBRARY} ${CMAKE_DL_LIBS})
if(KERNWRIGHT_CPU)
  list(TRANSFORM LLVM_INCLUDE_DIRS PREPEND -isystem OUTPUT_VARIABLE llvm_headers)
  set_source_files_properties(${cpu_sources} PROPERTIES COMPILE_OPTIONS "${llvm_headers}")
  # An installed package names LLVM by its file, since LLVM's own package would make users enable C.
  get_target_property(llvm_file LLVM LOCATION)
  target_link_libraries(kernwright
    INTERFACE $<BUILD_INTERFACE:$<$<NOT:$<BOOL:$<TARGET_PROPERTY:KERNWRIGHT_BRINGS_LLVM>>>:LLVM>>
              $<INSTALL_INTERFACE:${llvm_file}>)
endif()
join_sources(kernwright
  backend/cuda/generate.cpp backend/cuda/peak_probe.cpp compiler/program.cpp compiler/shipping.cpp perfdb/grid/config.cpp
  runtime/shipped.cpp runtime/threads.cpp)  # a program with a shipped kernel may have its own copy of these two

# For our own programs, which may see past the public headers.
add_library(kernwright_internals INTERFACE)
target_include_directories(kernwright_internals INTERFACE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(kernwright_internals INTERFACE kernwright fmt::fmt nlohmann_json::nlohmann_json Eigen3::Eigen)

list(FILTER cli_sources EXCLUDE REGEX "/(main|mpi_ranks)[.]cpp$")
add_library(kernwright_commands STATIC ${cli_sources})
join_sources(kernwright_commands)
target_link_libraries(kernwright_commands PUBLIC kernwright_internals CLI11::CLI11)
target_compile_definitions(kernwright_commands PRIVATE KERNWRIGHT_VERSION="${PROJECT_VERSION}")

add_executable(kernwright_cli cli/main.cpp)
add_executable(kernwright::cli ALIAS kernwright_cli)
set_target_properties(kernwright_cli PROPERTIES OUTPUT_NAME kernwright EXPORT_NAME cli)
target_link_libraries(kernwright_cli PRIVATE kernwright_commands)
if(MPI_C_FOUND)
  target_sources(kernwright_cli PRIVATE cli/mpi_ranks.cpp)
  target_compile_definitions(kernwright_cli PRIVATE KERNWRIGHT_HAS_MPI)
  target_link_libraries(kernwright_cli PRIVATE MPI::MPI_C)
endif()
