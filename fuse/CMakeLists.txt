penstock_layer(fuse SOURCES mount.h USES penstock_spool)
set_target_properties(penstock_fuse PROPERTIES LINKER_LANGUAGE CXX)
