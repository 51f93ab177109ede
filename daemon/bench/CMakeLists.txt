penstock_layer(bench
  SOURCES diagnosis.cc measurement.cc rehearsal.cc
  USES penstock_send
  PRIVATE penstock_wire)
