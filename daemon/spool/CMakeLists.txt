find_package(SQLite3 REQUIRED)

penstock_layer(spool
  SOURCES
    admin/admin_service.cc
    admin/file_commands.cc
    admin/jobs.cc
    admin/name_snapshot.cc
    admin/put_source.cc
    admin/reporter.cc
    admin/strict_wait.cc
    admin/summary.cc
    admin/wait.cc
    content/draft_writer.cc
    content/draft_writer_close.cc
    content/fetch_back.cc
    content/space.cc
    core.cc
    dispatch/dispatcher.cc
    dispatch/fences.cc
    dispatch/outcomes.cc
    dispatch/previews.cc
    dispatch/sender_mailbox.cc
    ledger/gathering_vfs.cc
    ledger/ledger.cc
    ledger/power_cut_marker.cc
    ledger/rows.cc
    ledger/sqlite.cc
    mount/file_system.cc
    mount/files.cc
    names/kernel_names.cc
    names/owners.cc
    names/tree.cc
    queue/planner.cc
    queue/preconditions.cc
    queue/queue.cc
    queue/remote_ownership.cc
    queue/rename_planner.cc
    queue/residue.cc
    recovery/orphans.cc
    recovery/recovery.cc
    spool.cc
    store/blob_stock.cc
    store/blob_store.cc
  USES penstock_base
  PRIVATE SQLite::SQLite3)
