penstock_layer(link SOURCES link.h USES penstock_base)
set_target_properties(penstock_link PROPERTIES LINKER_LANGUAGE CXX)
