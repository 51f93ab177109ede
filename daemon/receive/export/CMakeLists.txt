# What the workers do in an export. It may block, and knows nothing of the loop.
penstock_layer(receive/export
  SOURCES
    browse.cc
    group_sync.cc
    commit.cc
    commit_log.cc
    compare.cc
    directory.cc
    directory_syncs.cc
    export_access.cc
    export_binding.cc
    extend.cc
    fence.cc
    foreign.cc
    guard.cc
    identity.cc
    kept_file.cc
    lenders.cc
    measure.cc
    merge.cc
    mount_record.cc
    mount_table.cc
    node_identity.cc
    occupant.cc
    operations.cc
    partial_file.cc
    permissions.cc
    replace.cc
    running_sums.cc
    storage.cc
    temporary.cc
    temporary_sweeper.cc
  USES penstock_base
  PRIVATE penstock_disk penstock_wire)
