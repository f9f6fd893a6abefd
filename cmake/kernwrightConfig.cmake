include(CMakeFindDependencyMacro)
find_dependency(OpenMP COMPONENTS CXX)
find_dependency(fmt)
include(${CMAKE_CURRENT_LIST_DIR}/kernwrightTargets.cmake)
