penstock_layer(spool/source SOURCES put_source.cc USES penstock_spool_api)
