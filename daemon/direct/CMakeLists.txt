penstock_layer(direct
  SOURCES direct_get.cc direct_host.cc direct_jobs.cc direct_mount.cc direct_outbox.cc name_commands.cc stream_upload.cc
  USES penstock_control
  PRIVATE penstock_spool_source)
