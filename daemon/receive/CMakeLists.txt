penstock_layer(receive
  SOURCES channel.cc commit.cc commit_log.cc directory.cc directory_syncs.cc dispatcher.cc export.cc fetch.cc
          identity.cc incoming.cc litter.cc operations.cc receiver.cc refusal.cc replace.cc session.cc stream.cc
          temporary.cc visit.cc
  USES penstock_link penstock_disk
  PRIVATE penstock_wire)
# Parsing the shared headers takes most of the time of these short files.
set_target_properties(penstock_receive PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 7)
