penstock_layer(link_support SOURCES memory_network.cc USES penstock_link)
# In a unity build g++ takes the source for a header, and objects to its anonymous namespace.
set_target_properties(penstock_link_support PROPERTIES UNITY_BUILD OFF)
