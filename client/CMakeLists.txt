add_subdirectory(protocol)
add_subdirectory(library)
add_subdirectory(cli)
