# PyPTO's own operator, compiled from where it is. Its licence keeps it out of this project, so nothing here is installed.
add_executable(pypto_selected_attention main.cpp reference.cpp ${KERNWRIGHT_PYPTO_SOURCE})
target_link_libraries(pypto_selected_attention PRIVATE kernwright::pypto kernwright_commands)
