set(generated ${CMAKE_CURRENT_BINARY_DIR}/generated)
include(${PROJECT_SOURCE_DIR}/cmake/embed.cmake)

add_library(kernwright INTERFACE)
add_library(kernwright::kernwright ALIAS kernwright)

add_library(kernwright_private_headers INTERFACE)
target_include_directories(kernwright_private_headers INTERFACE ${CMAKE_CURRENT_SOURCE_DIR} ${generated})
target_link_libraries(kernwright_private_headers INTERFACE fmt::fmt)

add_layer(ir FOLDERS support numeric target ir analysis passes frontend)
target_compile_features(kernwright_ir PUBLIC cxx_std_20)
target_include_directories(kernwright_ir
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
target_link_libraries(kernwright_ir PRIVATE fmt::fmt ${KERNWRIGHT_CPUINFO_LIBRARY})

add_layer(runtime FOLDERS runtime USES ir)
target_link_libraries(kernwright_runtime PRIVATE OpenMP::OpenMP_CXX ${CMAKE_DL_LIBS})
# A program with a shipped kernel may have its own copy of these two.
set_source_files_properties(runtime/cpu/shipped.cpp runtime/cpu/threads.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(KERNWRIGHT_CPU)
  add_layer(compiler FOLDERS backend autotune compiler EXCLUDE "^backend/cpu/absent" USES runtime)
  target_include_directories(kernwright_compiler SYSTEM PRIVATE ${LLVM_INCLUDE_DIRS})
  # An installed package names LLVM by its file, since LLVM's own package would make users enable C.
  get_target_property(llvm_file LLVM LOCATION)
  llvm_map_components_to_libnames(static_llvm orcjit passes x86codegen aarch64codegen)
  target_link_libraries(kernwright_compiler
    INTERFACE "$<BUILD_INTERFACE:$<IF:$<BOOL:$<TARGET_PROPERTY:KERNWRIGHT_BRINGS_LLVM>>,${static_llvm},LLVM>>"
              $<INSTALL_INTERFACE:${llvm_file}>)
else()
  add_layer(compiler FOLDERS backend autotune compiler EXCLUDE "^backend/cpu/" USES runtime)
  target_sources(kernwright_compiler PRIVATE backend/cpu/absent.cpp)
endif()
add_custom_target(kernwright_build_id
  COMMAND ${CMAKE_COMMAND} -DSOURCE_DIR=${PROJECT_SOURCE_DIR} -DOUTPUT=${generated}/build_id.cpp
          -P ${PROJECT_SOURCE_DIR}/cmake/build_id.cmake
  BYPRODUCTS ${generated}/build_id.cpp
  COMMENT "Identifying the compiler's build")
target_sources(kernwright_compiler PRIVATE ${generated}/build_id.cpp)
embed(shipped_runtime.h kShippedRuntime
  runtime/abi.h target/grid.h target/cpu_features.h target/tile_permission.h runtime/cpu/cpu_quota.h
  runtime/float_mode.h runtime/cpu/pace.h runtime/cpu/sharing.h runtime/cpu/threads.h runtime/cpu/threads.cpp
  runtime/cpu/shipped.cpp)
set(prelude instructions warpgroups casts maps vectors lines sort matmul atomics grid)
list(TRANSFORM prelude REPLACE ".+" "backend/cuda/device/\\0.cuh")
embed(cuda_prelude.h kCudaPrelude runtime/cuda/frame.h ${prelude})

embed(triton_support.h kTritonSupport backend/triton/source/support.py.in)

add_layer(operators FOLDERS ops EXCLUDE "^ops/generate/" USES compiler)
# kernwright::ops is those with kernwright/library.h. That and Python's stubs are written from their definitions.
add_executable(kernwright_declare_ops ops/generate/main.cpp)
target_link_libraries(kernwright_declare_ops PRIVATE kernwright_operators kernwright_private_headers)
set(library_header ${PROJECT_BINARY_DIR}/include/kernwright/library.h)
set(stubs ${PROJECT_BINARY_DIR}/python/kernwright/ops.pyi)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/kernwright ${PROJECT_BINARY_DIR}/python/kernwright)
add_custom_command(OUTPUT ${library_header} ${stubs} COMMAND kernwright_declare_ops ${library_header} ${stubs}
                   DEPENDS kernwright_declare_ops)
add_library(kernwright_ops INTERFACE ${library_header})
add_library(kernwright::ops ALIAS kernwright_ops)
set_target_properties(kernwright_ops PROPERTIES EXPORT_NAME ops)
target_include_directories(kernwright_ops INTERFACE $<BUILD_INTERFACE:${PROJECT_BINARY_DIR}/include>)
target_link_libraries(kernwright_ops INTERFACE kernwright_operators)

add_layer(data FOLDERS io golden tiling chip USES operators)
embed(judge.h kJudge ../python/kernwright_triton/judge.py)
embed(check_on_chip.h kCheckOnChip chip/check_on_chip.py)
target_link_libraries(kernwright_data INTERFACE kernwright_ops PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json>)

if(KERNWRIGHT_PERFDB)
  add_layer(perfdb FOLDERS perfdb USES data)
  # An installed package names these by their files, so that a program without this layer never looks for them.
  target_link_libraries(kernwright_perfdb
    PRIVATE $<BUILD_INTERFACE:nlohmann_json::nlohmann_json> $<BUILD_INTERFACE:Eigen3::Eigen>
            $<BUILD_INTERFACE:SQLite::SQLite3> ${SQLite3_LIBRARIES} ${KERNWRIGHT_CSV_LIBRARY} ${KERNWRIGHT_YAML_LIBRARY})
  embed(default_grid.h kDefaultGrid perfdb/grid/default.yaml)
  embed(parquet_to_csv.h kParquetToCsv perfdb/import/parquet_to_csv.py)
endif()

# For our own programs, which may see past the public headers.
get_property(layers GLOBAL PROPERTY KERNWRIGHT_LAYERS)
add_library(kernwright_internals INTERFACE)
target_link_libraries(kernwright_internals INTERFACE ${layers} kernwright_private_headers nlohmann_json::nlohmann_json)

add_subdirectory(cli)
