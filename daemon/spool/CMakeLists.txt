penstock_layer(spool SOURCES outbox.h USES penstock_base)
set_target_properties(penstock_spool PROPERTIES LINKER_LANGUAGE CXX)
