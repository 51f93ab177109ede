penstock_layer(send SOURCES sender.h USES penstock_spool penstock_link penstock_disk)
set_target_properties(penstock_send PROPERTIES LINKER_LANGUAGE CXX)
