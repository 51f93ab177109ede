penstock_layer(receive SOURCES receiver.h USES penstock_link penstock_disk)
set_target_properties(penstock_receive PROPERTIES LINKER_LANGUAGE CXX)
