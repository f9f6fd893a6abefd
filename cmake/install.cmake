include(CMakePackageConfigHelpers)
set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/kernwright)
write_basic_package_version_file(kernwrightConfigVersion.cmake COMPATIBILITY AnyNewerVersion)

get_property(layers GLOBAL PROPERTY KERNWRIGHT_LAYERS)
install(TARGETS ${layers} kernwright_ops kernwright kernwright_cli EXPORT kernwright)
install(DIRECTORY include/kernwright ${PROJECT_BINARY_DIR}/include/kernwright TYPE INCLUDE)
install(EXPORT kernwright NAMESPACE kernwright:: FILE kernwrightTargets.cmake DESTINATION ${package_folder})
install(FILES cmake/kernwrightConfig.cmake ${PROJECT_BINARY_DIR}/kernwrightConfigVersion.cmake
  DESTINATION ${package_folder})
