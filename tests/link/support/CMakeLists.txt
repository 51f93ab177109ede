penstock_layer(link_support SOURCES memory_network.cc USES penstock_link)
