penstock_layer(support SOURCES files.cc USES penstock_base GTest::gtest)
